//! What each host operation does, twice in a row, interrupted, and with odd paths. Every case runs
//! on the simulated host and, through the real scripts, on a lab host, so that the two cannot drift.
//! The cases look at the host from outside, through a `Rig`.

mod cases;
pub mod lab_host;
mod lab_only;
mod simulated_host;

use std::sync::Arc;

use serde_json::Value;

use crate::host::Machine;

/// A file as it is on the disk: its text, mode and owner.
pub type OnDisk = Option<(String, u32, String)>;

/// A bare host, and a way to look at it that does not go through muster.
pub trait Rig {
    fn machine(&self) -> Arc<dyn Machine>;
    fn write(&self, path: &str, text: &str, mode: u32);
    fn file(&self, path: &str) -> OnDisk;
    /// Makes a file impossible to replace or delete, or possible again.
    fn pin(&self, path: &str, pinned: bool);
    fn has_hidden_files(&self) -> bool;
    /// Something that differs for each start of the service; `None` while it is stopped.
    fn process(&self) -> Option<String>;
    fn is_sleeping(&self) -> bool;
    fn valid_tokens(&self) -> usize;
    /// Returns the URL that `text` is then at.
    fn serve(&self, name: &str, text: &str) -> String;
    /// The `spec` of a cluster with this host as its one controller.
    fn spec(&self) -> Value;
}

macro_rules! on_both {
    ($($case:ident),+ $(,)?) => {
        mod on_the_simulated_host {
            $(#[test]
            fn $case() {
                crate::inside::sim::block_on(async { super::cases::$case(&super::simulated_host::new()).await });
            })+
        }

        mod on_a_lab_host {
            $(#[tokio::test(flavor = "multi_thread")]
            async fn $case() {
                super::cases::$case(&super::lab_host::LabHost::boot(stringify!($case))).await;
            })+
        }
    };
}

on_both!(
    looking_describes_files_and_changes_nothing,
    preflight_finds_listeners_drop_ins_and_open_ports,
    staging_touches_no_live_file,
    a_download_is_verified,
    validation_asks_the_staged_binary,
    a_write_needs_no_restart,
    a_confirmed_transaction_restarts_once,
    a_rollback_restores_content_modes_and_owners,
    a_commit_that_fails_halfway_rolls_itself_back,
    an_interrupted_step_can_be_repeated,
    the_timer_rolls_back_unless_it_is_rearmed,
    a_disarmed_transaction_stays_open,
    a_reboot_keeps_the_transaction_open,
    a_hook_gets_its_variables_and_can_be_cancelled,
    a_command_runs_once_in_an_attempt_and_not_again_once_it_has_passed,
    a_lock_has_one_holder,
    a_reset_spares_what_is_kept_and_staged,
    a_reset_that_fails_keeps_its_records,
    a_controller_makes_tokens_and_backups,
);
