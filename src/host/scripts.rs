//! Turns an operation into its script. This is the one place where values meet shell syntax: they
//! are assigned to variables and positional parameters, quoted, ahead of the template's text.

use super::{Access, Change, Holder, Op, Payload, Purpose, Site, Staging, Swap};
use crate::config::Environment;
use crate::digest;

macro_rules! template {
    ($name:literal) => {
        include_str!(concat!("../../templates/", $name))
    };
}

fn quote(value: &str) -> String {
    format!("'{}'", value.replace('\'', r"'\''"))
}

#[derive(Default)]
struct Script(String);

impl Script {
    fn set(mut self, name: &str, value: impl ToString) -> Self {
        self.0 += &format!("{name}={}\n", quote(&value.to_string()));
        self
    }

    fn arguments<S: AsRef<str>>(mut self, values: impl IntoIterator<Item = S>) -> Self {
        self.0 += "set --";
        values
            .into_iter()
            .for_each(|value| self.0 += &format!(" {}", quote(value.as_ref())));
        self.0.push('\n');
        self
    }

    fn site(self, site: &Site) -> Self {
        let script = self
            .set("service", site.service)
            .set("binary", site.binary.as_deref().unwrap_or_default());
        let script = script
            .set("data_dir", &site.data_dir)
            .set("kubelet_dir", &site.kubelet_dir);
        script.set("config", &site.config).set("token", &site.token)
    }

    /// Appends a template, with what it sources in place and without comments and indentation.
    fn text(self, template: &str) -> Self {
        let lines = template
            .lines()
            .map(str::trim_start)
            .filter(|line| !line.is_empty() && !line.starts_with('#'));
        lines.fold(self, |script, line| match line {
            ". ./common.sh" => script.text(template!("scripts/common.sh")),
            ". ./download.sh" => script.text(template!("scripts/download.sh")),
            _ => Self(script.0 + line + "\n"),
        })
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

fn access(access: &Access) -> [String; 3] {
    [
        format!("{:04o}", access.mode),
        access.owner.clone(),
        format!("{:04o}", access.directory_mode),
    ]
}

fn staging(file: &Staging) -> Vec<String> {
    let (kind, content, environment) = match &file.payload {
        Payload::Text(text) if file.is_small() => ("text", text.to_string(), String::new()),
        Payload::Text(_) | Payload::Local { .. } => ("input", String::new(), String::new()),
        Payload::Url { url, environment } => ("url", url.clone(), exports(environment)),
    };
    let [mode, owner, directory_mode] = access(&file.access);
    let expected = file
        .expected
        .as_ref()
        .map(ToString::to_string)
        .unwrap_or_default();
    let (path, staged) = (file.slot.path.clone(), file.slot.staged.clone());
    vec![
        kind.to_owned(),
        path,
        staged,
        mode,
        owner,
        directory_mode,
        expected,
        file.tag.clone(),
        content,
        environment,
    ]
}

fn change(change: &Change) -> [String; 4] {
    match change {
        Change::Put(slot) => [
            "put".to_owned(),
            slot.path.clone(),
            slot.staged.clone(),
            slot.previous.clone(),
        ],
        Change::Remove(slot) => [
            "remove".to_owned(),
            slot.path.clone(),
            String::new(),
            slot.previous.clone(),
        ],
        Change::Access(path, wanted) => {
            let [mode, owner, _] = access(wanted);
            ["access".to_owned(), path.clone(), mode, owner]
        }
    }
}

fn swap(site: &Site, swap: &Swap) -> String {
    let changes = || swap.changes.iter().flat_map(change);
    let memos: String = swap
        .memos
        .iter()
        .map(|memo| format!("{}|{}|{}\n", memo.identity, memo.digest, memo.tag))
        .collect();
    let script = Script::default()
        .site(site)
        .set("memos", memos)
        .set("users", swap.users.join("\n"));
    let script = match &swap.purpose {
        Purpose::Write { instance, revision } => script
            .set("id", "")
            .set("noted", format!("{instance} {revision}")),
        Purpose::Turn { id, undo_after } => {
            let settle = Script("verdict=$1\n".to_owned())
                .site(site)
                .set("id", id)
                .arguments(changes());
            let seconds = undo_after.map(|after| after.as_secs().to_string());
            let timer = seconds
                .map(|seconds| template!("muster-undo.timer").replace("{{ seconds }}", &seconds));
            let script = script
                .set("id", id)
                .set("settle", settle.finish(template!("scripts/settle.sh")));
            script
                .set("timer", timer.unwrap_or_default())
                .set("timer_service", template!("muster-undo.service"))
        }
    };
    script
        .arguments(changes())
        .finish(template!("scripts/swap.sh"))
}

pub fn for_op(op: &Op) -> String {
    let script = Script::default();
    match op {
        Op::Observe { site, files } => script
            .site(site)
            .arguments(files)
            .finish(template!("scripts/observe.sh")),
        Op::Pulse { site, exits } => script
            .site(site)
            .set("exits", exits)
            .finish(template!("scripts/pulse.sh")),
        Op::Journal { site } => script.site(site).finish(template!("scripts/journal.sh")),
        Op::Read(paths) => script.arguments(paths).finish(template!("scripts/read.sh")),
        Op::Fetch { url, environment } => {
            let script = script.set("url", url).set("exports", exports(environment));
            script.finish(template!("scripts/fetch.sh"))
        }
        Op::Stage(files) => {
            let script = script.arguments(files.iter().flat_map(staging));
            script.finish(template!("scripts/stage.sh"))
        }
        Op::Vet {
            binary,
            command,
            config,
            feature_gates,
        } => {
            let script = script.set("k0s", binary).set("command", command);
            let script = script.set("candidate", config.as_deref().unwrap_or_default());
            script
                .arguments(feature_gates)
                .finish(template!("scripts/vet.sh"))
        }
        Op::Swap {
            site,
            swap: changes,
        } => swap(site, changes),
        Op::Restart { site, id, reboot } => script
            .site(site)
            .set("id", id)
            .set("reboot", reboot)
            .finish(template!("scripts/restart.sh")),
        Op::Settle { id, keep } => script
            .set("id", id)
            .set("verdict", if *keep { "keep" } else { "undo" })
            .finish(template!("scripts/end-turn.sh")),
        Op::CreateToken {
            site,
            controller,
            expiry,
        } => {
            let script = script
                .site(site)
                .set("role", if *controller { "controller" } else { "worker" });
            script
                .set("expiry", format!("{}s", expiry.as_secs()))
                .finish(template!("scripts/token.sh"))
        }
        Op::Tidy { site, tokens } => script
            .site(site)
            .set("tokens", tokens)
            .finish(template!("scripts/tidy.sh")),
        Op::Hook {
            command,
            environment,
        } => {
            Script(exports(environment))
                .arguments([command])
                .text(template!("scripts/hook.sh"))
                .0
        }
        Op::Backup { site, into } => script
            .site(site)
            .set("stream", into.is_some())
            .finish(template!("scripts/backup.sh")),
        Op::Restore { site, archive } => script
            .site(site)
            .set("archive", archive)
            .finish(template!("scripts/restore.sh")),
        Op::Kubectl { site, arguments } => script
            .site(site)
            .arguments(arguments)
            .finish(template!("scripts/kubectl.sh")),
        Op::Reset { site, wipe } => {
            let script = script.site(site).set("keep", wipe.keep.join("\n"));
            script
                .set("vital", super::VITAL.join("\n"))
                .set("users", wipe.users.join("\n"))
                .arguments(&wipe.files)
                .finish(template!("scripts/reset.sh"))
        }
    }
}

pub fn for_lock(holder: &Holder) -> String {
    Script::default()
        .set("run", &holder.run)
        .set("holder", &holder.description)
        .finish(template!("scripts/lock.sh"))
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
        #![proptest_config(crate::testing::seeded(100))]
        #[test]
        fn a_value_reaches_a_real_shell_as_it_is(value in crate::testing::AWKWARD) {
            let script = Script::default().set("v", &value).text(r#"printf %s "$v""#).0;
            assert_eq!(load(&framed(&script)), value);
        }
    }
}
