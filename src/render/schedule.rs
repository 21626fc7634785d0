//! The timer that takes backups on a controller. k0s reads none of its files, so no change to them
//! restarts it.

use std::time::Duration;

use super::{Desired, File, FileKind};
use crate::config::{BackupSchedule, Recipient};
use crate::facts::SCHEDULE;
use crate::script::Script;

/// The timer asks this often whether a backup is due, so that a failure or a reboot delays none for long.
pub const LONGEST_TICK: Duration = Duration::from_secs(600);
/// A run that has just started the timer is likely to have ended by then.
const FIRST_TICK: Duration = Duration::from_secs(120);

/// `database` is SQLite's file, where that has the data.
pub(super) fn files(
    schedule: &BackupSchedule,
    recipients: &[Recipient],
    desired: &Desired,
    database: Option<String>,
) -> [File; 3] {
    let (paths, [script, service, timer]) = (&desired.paths, SCHEDULE);
    let text = Script::default()
        .set("binary", paths.binary())
        .set("data_dir", &paths.data_dir)
        .set("config", &paths.config)
        .set("database", database.unwrap_or_default())
        .set("every", schedule.every.as_secs())
        .set("keep", schedule.keep)
        .set("copy", schedule.copy.as_deref().unwrap_or_default())
        .set(
            "recipients",
            Vec::from_iter(recipients.iter().map(Recipient::as_str)).join("\n"),
        )
        .text(include_str!("../../templates/scripts/scheduled-backup.sh"));
    let ticks = format!(
        include_str!("../../templates/muster-backup.timer"),
        first = schedule.every.min(FIRST_TICK).as_secs().max(1),
        tick = schedule.every.min(LONGEST_TICK).as_secs().max(1)
    );
    let unit = include_str!("../../templates/muster-backup.service");
    [
        File::text(FileKind::Bookkeeping, script, 0o600, text.0),
        File::text(FileKind::Bookkeeping, service, 0o644, unit),
        File::text(FileKind::Bookkeeping, timer, 0o644, ticks),
    ]
}
