//! Turns an operation into its script.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{DetachedPod, Holder, Op, Payload, TransactionEnd, Transfer};
use crate::config::Environment;
use crate::facts::InstallPaths;
use crate::k0s::Role;
use crate::plan::{Change, Commit, Rehearsal, StagedFile, StampNote, VITAL, Wipe};
use crate::script::{Script, quote};
use crate::{digest, history};

macro_rules! template {
    ($name:literal) => {
        include_str!(concat!("../../templates/", $name))
    };
}

/// What only an operation's script is given.
impl Script {
    fn paths(self, paths: &InstallPaths) -> Self {
        self.set("service", paths.service)
            .set("binary", paths.binary.as_deref().unwrap_or_default())
            .set("data_dir", &paths.data_dir)
            .set("kubelet_dir", &paths.kubelet_dir)
            .set("config", &paths.config)
            .set("token", &paths.token)
    }

    fn finish(self, template: &str) -> String {
        self.set("boundary", digest::nonce()).text(template).0
    }
}

/// `export` lines, for a script to `eval` where only the user's command sees them.
fn exports(environment: &Environment) -> String {
    environment
        .iter()
        .map(|(name, value)| format!("export {name}={}\n", quote(value)))
        .collect()
}

fn octal(mode: u32) -> String {
    format!("{mode:04o}")
}

/// A format for which the shell's own `printf` writes exactly these bytes.
fn printf_format(bytes: &[u8]) -> String {
    let mut format = String::with_capacity(bytes.len());
    for &byte in bytes {
        let is_plain = byte == b'\n' || byte == b' ' || byte.is_ascii_graphic();
        // A dash would be an option, were it the first.
        if is_plain && !b"%-\\".contains(&byte) {
            format.push(byte.into());
        } else {
            format += &format!("\\{byte:03o}");
        }
    }
    format
}

/// The ten arguments that `stage.sh` takes for a file.
fn transfer(file: &Transfer) -> [String; 10] {
    let (kind, content, environment) = match &file.payload {
        Payload::Text(text) if file.is_small() => ("text", text.to_string(), String::new()),
        Payload::Text(_) | Payload::Local { .. } => ("input", String::new(), String::new()),
        Payload::Bytes(bytes) => ("bytes", printf_format(bytes), String::new()),
        Payload::Url { url, environment } => ("url", url.clone(), exports(environment)),
        Payload::Staged => ("staged", String::new(), String::new()),
    };
    [
        kind.to_owned(),
        file.place.path.clone(),
        file.place.staged.clone(),
        octal(file.access.mode),
        file.access.owner.clone(),
        octal(file.access.directory_mode),
        file.expected
            .as_ref()
            .map(ToString::to_string)
            .unwrap_or_default(),
        file.tag.clone(),
        content,
        environment,
    ]
}

/// The four arguments that `commit.sh` takes for a change.
fn change(change: &Change) -> [String; 4] {
    match change {
        Change::Put(file) => [
            "put".to_owned(),
            file.path.clone(),
            file.staged.clone(),
            file.previous.clone(),
        ],
        Change::Remove(file) => [
            "remove".to_owned(),
            file.path.clone(),
            String::new(),
            file.previous.clone(),
        ],
        Change::Access(path, access) => [
            "access".to_owned(),
            path.clone(),
            octal(access.mode),
            access.owner.clone(),
        ],
    }
}

fn finish_commit(script: Script, commit: &Commit) -> String {
    let records = commit
        .digests
        .iter()
        .map(|record| format!("{}|{}|{}\n", record.identity, record.digest, record.tag));
    script
        .paths(&commit.paths)
        .set("digests", records.collect::<String>())
        .set("users", commit.users.join("\n"))
        .arguments(commit.changes.iter().flat_map(change))
        .finish(template!("scripts/commit.sh"))
}

fn write(commit: &Commit, note: Option<&StampNote>) -> String {
    let noted = note.map(|note| format!("{} {}", note.instance, note.stamp));
    finish_commit(
        Script::default()
            .set("id", "")
            .set("noted", noted.unwrap_or_default()),
        commit,
    )
}

fn open_transaction(commit: &Commit, id: &str, timer: Option<Duration>) -> String {
    let ending = Script("verdict=$1\n".to_owned())
        .paths(&commit.paths)
        .set("id", id)
        .arguments(commit.changes.iter().flat_map(change))
        .finish(template!("scripts/transaction.sh"));
    let timer_unit = match timer {
        Some(after) => {
            template!("muster-undo.timer").replace("{{ seconds }}", &after.as_secs().to_string())
        }
        None => String::new(),
    };
    let script = Script::default()
        .set("id", id)
        .set("ending", ending)
        .set("timer", timer_unit)
        .set("timer_service", template!("muster-undo.service"));
    finish_commit(script, commit)
}

fn restart(paths: &InstallPaths, transaction: &str, what: &str) -> String {
    Script::default()
        .paths(paths)
        .set("id", transaction)
        .set("what", what)
        .finish(template!("scripts/restart.sh"))
}

fn end_transaction(transaction: &str, verdict: TransactionEnd) -> String {
    // The words that a stored script of any release understands.
    let word = match verdict {
        TransactionEnd::Confirm => "keep",
        TransactionEnd::RollBack => "undo",
    };
    Script::default()
        .set("id", transaction)
        .set("verdict", word)
        .finish(template!("scripts/end-transaction.sh"))
}

fn note_detached(paths: &InstallPaths, pod: &DetachedPod) -> String {
    let hand_back = Script::default()
        .paths(paths)
        .finish(template!("scripts/hand-back.sh"));
    Script::default()
        .set("node", &pod.node)
        .set("uid", &pod.uid)
        .set("namespace", &pod.namespace)
        .set("name", &pod.name)
        .set("patch", &pod.hand_back)
        .set("hand_back", hand_back)
        .set("timer", template!("muster-hand-back.timer"))
        .set("timer_service", template!("muster-hand-back.service"))
        .finish(template!("scripts/note-detached.sh"))
}

fn verify(paths: &InstallPaths, archive: &str, address: &str, disabled: &str) -> String {
    let copy = Script::default()
        .paths(paths)
        .set("addresses", address)
        .set("disabled", disabled)
        .set("exports", "")
        .finish(template!("scripts/verify-copy.sh"));
    Script::default()
        .set("archive", archive)
        .set("copy", copy)
        .finish(template!("scripts/verify.sh"))
}

/// The scripts of the copy print into the answer of the one that runs them, so all have one boundary.
fn rehearse(rehearsal: &Rehearsal) -> String {
    let boundary = digest::nonce();
    let script = || {
        Script::default()
            .paths(&rehearsal.paths)
            .set("addresses", rehearsal.addresses.join(" "))
            .set("boundary", &boundary)
    };
    let mut copies = vec![script().text(template!("scripts/rehearse-restore.sh")).0];
    for trial in &rehearsal.trials {
        let copy = script()
            .set("binary", &trial.binary)
            .set("settings", &trial.config)
            .set("stored", trial.stored.as_deref().unwrap_or_default())
            .set("exports", exports(&trial.environment))
            .set("files", trial.files.join(" "))
            .set("leases", trial.leases.join(" "))
            .arguments(&trial.flags);
        copies.push(copy.text(template!("scripts/rehearse-version.sh")).0);
    }
    let outside = script()
        .set("storage", &rehearsal.storage)
        .arguments(copies);
    outside.text(template!("scripts/rehearse.sh")).0
}

fn reset(wipe: &Wipe) -> String {
    Script::default()
        .paths(&wipe.paths)
        .set("keep", wipe.keep.join("\n"))
        .set("staged", wipe.staged.join("\n"))
        .set("owes_hook", wipe.owes_hook)
        .set("kills_api_server", wipe.kills_api_server)
        .set("vital", VITAL.join("\n"))
        .set("users", wipe.users.join("\n"))
        .arguments(&wipe.files)
        .finish(template!("scripts/reset.sh"))
}

pub fn for_op(op: &Op) -> String {
    let script = Script::default();
    match op {
        Op::Observe {
            paths,
            files,
            asks_reboot,
        } => script
            .paths(paths)
            .set("asks_reboot", asks_reboot)
            .arguments(files)
            .finish(template!("scripts/observe.sh")),
        Op::Preflight(destinations) => script
            .arguments(
                destinations
                    .iter()
                    .flat_map(|to| [to.address.clone(), to.port.to_string()]),
            )
            .finish(template!("scripts/preflight.sh")),
        Op::Sysinfo {
            binary,
            role,
            data_dir,
        } => script
            .set("k0s", binary)
            .set("controller", role.is_controller())
            .set("worker", role.runs_pods())
            .set("data_dir", data_dir)
            .finish(template!("scripts/sysinfo.sh")),
        Op::Health { paths, exits } => script
            .paths(paths)
            .set("exits", exits)
            .finish(template!("scripts/health.sh")),
        Op::Journal { paths } => script.paths(paths).finish(template!("scripts/journal.sh")),
        Op::Logs(query) => {
            let fields = query
                .components
                .iter()
                .map(|name| format!("component={name}"));
            script
                .set("since", query.since.as_deref().unwrap_or_default())
                .set("components", Vec::from_iter(fields).join("\n"))
                .set("lines", query.lines)
                .finish(template!("scripts/logs.sh"))
        }
        Op::History(count) => script
            .set("count", count)
            .finish(template!("scripts/history.sh")),
        Op::Record { name, lines, opens } => script
            .set("name", name)
            .set("lines", lines)
            .set("opens", opens)
            .set("limit", history::LIMIT)
            .finish(template!("scripts/record.sh")),
        Op::RebootPending => script
            .text(template!("scripts/common.sh"))
            .finish(template!("scripts/reboot-pending.sh")),
        Op::Exec {
            command,
            environment,
        } => script
            .set("exports", exports(environment))
            .arguments([command])
            .finish(template!("scripts/exec.sh")),
        Op::Run { command, attempt } => script
            .set("exports", exports(&command.environment))
            .set("run", &command.run)
            .set("since", command.passed_since)
            .set("attempt", attempt)
            .arguments([&command.command])
            .finish(template!("scripts/run.sh")),
        Op::MaintenanceComplete(line) => script
            .set("completion", line)
            .finish(template!("scripts/close-maintenance.sh")),
        Op::ForgetMaintenance => script
            .set("completion", "")
            .finish(template!("scripts/close-maintenance.sh")),
        Op::Survivors(paths) => script
            .arguments(paths)
            .finish(template!("scripts/survivors.sh")),
        Op::StopComponent(name) => script
            .set("service", Role::Controller.service())
            .set("name", name)
            .finish(template!("scripts/stop-component.sh")),
        Op::Read(paths) => script.arguments(paths).finish(template!("scripts/read.sh")),
        Op::Fetch { url, environment } => script
            .set("url", url)
            .set("exports", exports(environment))
            .finish(template!("scripts/fetch.sh")),
        Op::Stage(files) => {
            let script = script.arguments(files.iter().flat_map(transfer));
            match &files[..] {
                [file] if !file.is_small() => script.finish(template!("scripts/stage.sh")),
                _ => script.finish(template!("scripts/stage-small.sh")),
            }
        }
        Op::Validate {
            binary,
            role,
            config,
            feature_gates,
        } => script
            .set("k0s", binary)
            .set("command", role.command())
            .set("candidate", config.as_deref().unwrap_or_default())
            .arguments(feature_gates)
            .finish(template!("scripts/validate.sh")),
        Op::Write { commit, note } => write(commit, note.as_ref()),
        Op::Commit {
            commit,
            transaction,
            timer,
        } => open_transaction(commit, transaction, *timer),
        Op::Restart { paths, transaction } => restart(paths, transaction, "service"),
        Op::Reboot { paths, transaction } => restart(paths, transaction, "host"),
        Op::EndTransaction {
            transaction,
            verdict,
        } => end_transaction(transaction, *verdict),
        Op::CreateToken {
            paths,
            role,
            expiry,
        } => script
            .paths(paths)
            .set("role", role.command())
            .set("expiry", format!("{}s", expiry.as_secs()))
            .finish(template!("scripts/token.sh")),
        Op::Tidy { paths } => script.paths(paths).finish(template!("scripts/tidy.sh")),
        Op::Hook {
            command,
            environment,
        } => {
            Script(exports(environment))
                .arguments([command])
                .text(template!("scripts/hook.sh"))
                .0
        }
        Op::Disarm { transaction } => script
            .set("id", transaction)
            .finish(template!("scripts/disarm.sh")),
        Op::Check {
            paths,
            command,
            node,
            limit,
        } => script
            .paths(paths)
            .set("node", node)
            .set("seconds", limit.as_secs().max(1))
            .arguments([command])
            .finish(template!("scripts/check.sh")),
        Op::OweHook(point) => script
            .set("point", point)
            .finish(template!("scripts/owe-hook.sh")),
        Op::HookPassed(point) => script
            .set("point", point)
            .finish(template!("scripts/passed.sh")),
        Op::NoteDetached { paths, pod } => note_detached(paths, pod),
        Op::ForgetDetached(node) => script
            .set("node", node)
            .finish(template!("scripts/forget-detached.sh")),
        Op::HasLed => script
            .set("point", "lead")
            .finish(template!("scripts/passed.sh")),
        Op::ImportImages(bundle) => script
            .paths(&bundle.paths)
            .set("bundle", &bundle.staged)
            .set("architecture", &bundle.architecture)
            .set("discard", bundle.is_discarded)
            .finish(template!("scripts/import.sh")),
        Op::Backup { paths, stays, .. } => script
            .paths(paths)
            .set("stays", stays)
            .finish(template!("scripts/backup.sh")),
        Op::KeepBackup { hop } => script
            .set("hop", hop.as_deref().unwrap_or_default())
            .finish(template!("scripts/keep-backup.sh")),
        Op::Send { path, .. } => script
            .set("path", path)
            .finish(template!("scripts/send.sh")),
        Op::Fence(fence) => script
            .paths(&fence.paths)
            .set("database", fence.database.as_deref().unwrap_or_default())
            .set("is_stale", fence.is_stale)
            .finish(template!("scripts/fence.sh")),
        Op::Verify {
            paths,
            archive,
            address,
            disabled_components,
        } => verify(paths, archive, address, disabled_components),
        Op::Rehearse(rehearsal) => rehearse(rehearsal),
        Op::ListImages { binary, config } => script
            .set("k0s", binary)
            .set("settings", config)
            .finish(template!("scripts/list-images.sh")),
        Op::RestoreFinished => script
            .set("point", "restore")
            .finish(template!("scripts/passed.sh")),
        Op::AddUsers(accounts) => script
            .set("data_dir", &accounts.home)
            .set("users", accounts.users.join("\n"))
            .text(template!("scripts/common.sh"))
            .finish(template!("scripts/add-users.sh")),
        Op::Restore {
            paths,
            archive,
            id,
            database,
        } => script
            .set("id", id)
            .paths(paths)
            .set("database", database.as_deref().unwrap_or_default())
            .set("archive", archive)
            .finish(template!("scripts/restore.sh")),
        Op::Kubectl { paths, arguments } => script
            .paths(paths)
            .arguments(arguments)
            .finish(template!("scripts/kubectl.sh")),
        Op::Reset(wipe) => reset(wipe),
    }
}

/// Gives a script a marker by which `cancel.sh` finds its processes.
pub fn marked(marker: &str, script: &str) -> String {
    format!("export MUSTER_STEP={}\n{script}", quote(marker))
}

pub fn for_cancel(markers: &BTreeSet<String>) -> String {
    Script::default()
        .arguments(markers)
        .finish(template!("scripts/cancel.sh"))
}

pub fn for_lock(holder: &Holder) -> String {
    Script::default()
        .set("run", &holder.run)
        .set("holder", &holder.description)
        .finish(template!("scripts/lock.sh"))
}

/// Writes its input, from an offset, into the file that a `stage.sh` has open.
pub fn for_part(file: &StagedFile, open_as: &str) -> String {
    Script::default()
        .set("path", &file.path)
        .set("staged", &file.staged)
        .set("open_as", open_as)
        .finish(template!("scripts/stage-part.sh"))
}

pub fn for_bridge(address: &str, port: u16) -> String {
    Script::default()
        .set("address", address)
        .set("port", port)
        .finish(template!("scripts/bridge.sh"))
}

/// What the login shell is given. It means the same to sh, bash, fish and tcsh. `head` may read
/// ahead, so a script's own input has to wait until the script has started.
pub const LOADER: &str = r#"sh -c 'read -r n && eval "$(head -c "$n")"'"#;

/// What [`ANNOUNCING_LOADER`] prints before it reads anything.
pub const LISTENING: &str = "muster-listening";
/// A [`LOADER`] that announces itself, for a script that is not sent until it is asked for.
pub const ANNOUNCING_LOADER: &str =
    r#"sh -c 'echo; echo muster-listening; read -r n && eval "$(head -c "$n")"'"#;

/// A script as [`LOADER`] reads it. The braces make one that is cut short a syntax error.
pub fn framed(script: &str) -> String {
    let body = format!("{{\n{script}\n}}");
    format!("{}\n{body}", body.len())
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::{Command, Stdio};

    use super::*;

    fn load(input: &str) -> String {
        let mut sh = Command::new("sh");
        let mut sh = sh
            .args(["-c", LOADER])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        sh.stdin
            .take()
            .unwrap()
            .write_all(input.as_bytes())
            .unwrap();
        String::from_utf8(sh.wait_with_output().unwrap().stdout).unwrap()
    }

    #[test]
    fn no_part_of_a_script_that_is_cut_short_runs() {
        let whole = framed("echo one\n{ echo two; }\necho three");
        assert_eq!(load(&whole), "one\ntwo\nthree\n");
        (0..whole.len()).for_each(|length| assert_eq!(load(&whole[..length]), ""));
    }

    proptest::proptest! {
        #![proptest_config(crate::inside::testing::seeded(100))]
        #[test]
        fn a_value_reaches_a_real_shell_as_it_is(value in crate::inside::testing::AWKWARD) {
            let script = Script::default().set("v", &value).text(r#"printf %s "$v""#).0;
            assert_eq!(load(&framed(&script)), value);
        }
    }
}
