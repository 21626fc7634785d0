//! What each of muster's scripts does to a simulated host. `contract` holds this to the real scripts.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::time::Instant;

use super::answers::section;
use super::archives::Data;
use super::host::{
    BINARY, PKI, Process, REBOOT_REQUIRED, START_TIME, STATE, Said, Transaction, version_in,
};
use super::trust::KUBELET_CONF;
use super::world::{World, address};
use crate::config::Environment;
use crate::digest::Digest;
use crate::facts::{FENCE, MAINTAINED};
use crate::host::{Op, Payload, TransactionEnd, Transfer};
use crate::plan::{Change, Commit, RunCommand, Wipe};
use crate::systemd::{self, Unit};

const NEW_BACKUP: &str = "/var/lib/muster/.muster-backup";

impl World {
    pub fn stop(&mut self, i: usize) {
        if self.hosts[i].is_up() {
            self.hosts[i].last_seen_up = Some(Instant::now());
        }
        self.hosts[i].process = None;
    }

    fn join(&mut self, i: usize, argv: &[String]) {
        match argv
            .iter()
            .find_map(|flag| flag.strip_prefix("--token-file="))
        {
            None => self.require(
                self.members.is_empty() && argv[1] == "controller",
                "a second cluster was created",
            ),
            Some(path)
                if self.hosts[i]
                    .text(path)
                    .is_ok_and(|token| self.tokens.contains(&token)) => {}
            Some(_) => return,
        }
        let ca = self.members.first().map(|member| {
            self.hosts[*member]
                .text(&format!("{PKI}/ca.crt"))
                .unwrap_or("pem".to_owned())
        });
        if argv[1] == "controller" {
            self.require(
                !self.members.contains(&i),
                "a controller joined while its old member was listed",
            );
            self.members.push(i);
            self.hosts[i].data = self.hosts[self.members[0]].data;
            for name in [
                "ca.crt",
                "ca.key",
                "sa.key",
                "sa.pub",
                "etcd/ca.crt",
                "etcd/ca.key",
            ] {
                let path = format!("{PKI}/{name}");
                if let Ok(text) = self.hosts[self.members[0]].text(&path) {
                    self.hosts[i].write(&path, &text, 0o600);
                }
            }
            self.hosts[i].write_pki();
        } else {
            let (ca, server) = (
                BASE64_STANDARD.encode(ca.unwrap()),
                address(self.members[0]),
            );
            self.hosts[i].write(
                KUBELET_CONF,
                &format!("clusters:\n- cluster:\n    certificate-authority-data: {ca}\n    server: \"https://{server}:6443\"\n"),
                0o600,
            );
        }
        self.hosts[i].joined = true;
    }

    pub fn start(&mut self, i: usize) {
        if self.hosts[i].files.contains_key(FENCE) {
            return;
        }
        if self.hosts[i].service().is_some() {
            self.judge_versions(i);
        }
        self.stop(i);
        let host = &self.hosts[i];
        let Some(service) = host.service() else {
            return;
        };
        let argv = Unit::parse(&host.files[&systemd::unit_path(service)].text)
            .argv
            .unwrap();
        let environment = systemd::parse_environment(
            &host
                .text(&systemd::environment_path(service))
                .unwrap_or_default(),
        );
        let (binary, is_first) = (host.files[BINARY].text.clone(), !host.joined);
        let joins = is_first || (argv[1] == "worker" && !host.files.contains_key(KUBELET_CONF));
        if joins {
            self.hosts[i].joined = false;
            self.join(i, &argv);
        }
        self.hosts[i].process = Some(Process {
            id: self.next_serial(),
            started: Instant::now(),
            argv,
            environment,
            binary,
            is_first,
        });
        self.hosts[i].auto_restarts = 0;
        self.hosts[i].has_lost_scheduler = false;
        self.starts.push(i);
        self.load_keys(i, joins);
        self.forget_probes(i);
        if self.hosts[i].has("KILLS") {
            self.kill_containers(i);
            self.pods
                .values_mut()
                .for_each(|pod| pod.stale_until = None);
        }
        if self.members.contains(&i) {
            self.watch.forget();
        }
    }

    pub fn reboot(&mut self, i: usize) {
        let host = &mut self.hosts[i];
        (host.boots, host.lock, host.last_run, host.noted) =
            (host.boots + 1, None, None, String::new());
        host.sleeps_until = None;
        host.files.remove(REBOOT_REQUIRED);
        host.transaction.iter_mut().for_each(Transaction::rearm);
        self.kill_containers(i);
        self.start(i);
    }

    pub fn end_transaction(&mut self, i: usize, verdict: TransactionEnd) {
        let host = &mut self.hosts[i];
        let (Some(open), TransactionEnd::RollBack) = (host.transaction.take(), verdict) else {
            return;
        };
        for (path, file) in open.previous {
            host.files.remove(&path);
            host.files.extend(file.map(|file| (path, file)));
        }
        host.rolled_back = open.id;
        host.joined |= host.files.contains_key(KUBELET_CONF);
        if open.restarted || host.process.as_ref().map(|process| process.id) != open.before {
            self.rollbacks.push(i);
            if open.before.is_some() {
                self.start(i)
            } else {
                self.stop(i)
            }
        }
    }

    fn commit(
        &mut self,
        i: usize,
        commit: &Commit,
        id: &str,
        delay: Option<Duration>,
    ) -> Result<(), String> {
        let host = &mut self.hosts[i];
        match &mut host.transaction {
            Some(open) if open.id == id => {
                open.rearm();
                return Ok(());
            }
            Some(_) => {
                return Err(
                    "an earlier change on this host is neither confirmed nor rolled back"
                        .to_owned(),
                );
            }
            None if host.rolled_back == id => {
                return Err("the host has already rolled back this change".to_owned());
            }
            None => {}
        }
        if commit.changes.iter().any(
            |change| matches!(change, Change::Put(file) if !host.files.contains_key(&file.staged)),
        ) {
            return Err("the staged copy is gone".to_owned());
        }
        let before = host.process.as_ref().map(|process| process.id);
        let mut open = Transaction {
            id: id.to_owned(),
            previous: Vec::new(),
            before,
            restarted: false,
            disarmed: false,
            timer: None,
            delay,
        };
        open.rearm();
        let changed = host.change(&commit.changes, &mut open.previous);
        host.transaction = Some(open);
        changed.inspect_err(|_| self.end_transaction(i, TransactionEnd::RollBack))
    }

    fn restart_once(&mut self, i: usize, id: &str, is_reboot: bool) -> Result<(), String> {
        let open = self.hosts[i]
            .transaction
            .as_mut()
            .filter(|open| open.id == id);
        let open = open.ok_or("the host has already rolled back this change")?;
        if !std::mem::replace(&mut open.restarted, true) {
            open.rearm();
            self.judge_restart(i, is_reboot);
            if is_reboot {
                self.reboot(i)
            } else {
                self.start(i)
            }
            self.judge_start(i);
        }
        Ok(())
    }

    /// The mirror has k0s under each version's name, its images under `images-` and that, and what a test has put there.
    fn download(&self, url: &str) -> Option<String> {
        let name = url.rsplit('/').next()?.replace("%2B", "+");
        if let Some(version) = name.strip_prefix("images-") {
            return Some(format!("images {version}"));
        }
        self.served
            .get(&name)
            .cloned()
            .or(name.starts_with("v1.").then_some(name))
    }

    fn stage(&mut self, i: usize, file: &Transfer) -> Result<(), String> {
        let bytes = match &file.payload {
            Payload::Text(text) => text.as_bytes().to_vec(),
            Payload::Bytes(bytes) => bytes.to_vec(),
            Payload::Local { path, .. } => std::fs::read(path).unwrap(),
            Payload::Url { url, .. } => self
                .download(url)
                .ok_or("it could not be written in full")?
                .into_bytes(),
            Payload::Staged => {
                return self.hosts[i]
                    .text(&file.place.staged)
                    .map(drop)
                    .or(Err("the staged copy is gone".to_owned()));
            }
        };
        let host = &mut self.hosts[i];
        host.files.remove(&file.place.staged);
        if file
            .expected
            .as_ref()
            .is_some_and(|expected| *expected != Digest::of(&bytes))
        {
            return Err("it would have another SHA-256".to_owned());
        }
        host.write(
            &file.place.staged,
            &Data::of_archive(&bytes)
                .map_or(String::from_utf8_lossy(&bytes).into_owned(), Data::text),
            file.access.mode,
        );
        if matches!(file.payload, Payload::Url { .. }) {
            host.files
                .get_mut(&file.place.staged)
                .unwrap()
                .tag
                .clone_from(&file.tag);
        }
        if !file.access.owner.is_empty() {
            host.files
                .get_mut(&file.place.staged)
                .unwrap()
                .owner
                .clone_from(&file.access.owner);
        }
        Ok(())
    }

    fn reset(&mut self, i: usize, wipe: &Wipe) -> String {
        self.judge_reset(i);
        self.stop(i);
        let host = &mut self.hosts[i];
        (host.half_reset, host.joined, host.transaction) = (true, false, None);
        host.last_version = None;
        if wipe.owes_hook {
            host.write(&format!("{STATE}/owed.reset.after"), "1\n", 0o600);
        }
        let records = [
            systemd::unit_path(wipe.paths.service),
            systemd::environment_path(wipe.paths.service),
            wipe.paths.config.clone(),
            format!("{STATE}/state.json"),
        ];
        let doomed: Vec<String> = host
            .files
            .keys()
            .filter(|path| wipe.deletes(path) || path.contains("/.muster-"))
            .cloned()
            .collect();
        let (left, doomed): (Vec<String>, Vec<String>) = doomed
            .into_iter()
            .partition(|path| host.pinned.contains(path));
        for path in doomed.iter().filter(|path| {
            !wipe.staged.contains(path) && (left.is_empty() || !records.contains(path))
        }) {
            host.files.remove(path);
        }
        if left.is_empty() {
            host.files
                .retain(|path, _| !path.contains("/owed.") || path.ends_with("/owed.reset.after"));
            (host.half_reset, host.tokens) = (false, Vec::new());
        }
        self.judge_wipe(i);
        if self
            .members
            .iter()
            .all(|member| !self.hosts[*member].joined)
        {
            self.forget_cluster();
        }
        left.iter().map(|path| format!("left {path}\n")).collect()
    }

    fn fence(&mut self, i: usize) {
        self.end_transaction(i, TransactionEnd::Confirm);
        self.stop(i);
        let name = format!("before-restore-{}", self.next_serial());
        let host = &mut self.hosts[i];
        host.files.remove(&format!("{STATE}/owed.restore"));
        host.last_version = None;
        if std::mem::take(&mut host.joined) {
            host.write(FENCE, &format!("# {name}\n"), 0o644);
            let data = std::mem::take(&mut host.data);
            host.write(&format!("{STATE}/{name}.tar.gz"), &data.text(), 0o600);
        } else if !host.files.contains_key(FENCE) {
            host.write(FENCE, "# \n", 0o644);
        }
    }

    fn restore(&mut self, i: usize, archive: &str, id: &str) -> Result<(), String> {
        let host = &mut self.hosts[i];
        if !host.files.contains_key(FENCE) || host.joined {
            return Err("this controller is not fenced".to_owned());
        }
        host.data = Data::of_text(&host.text(archive)?).unwrap();
        host.files
            .retain(|path, _| path != archive && path != FENCE);
        host.write_pki();
        host.write(&format!("{STATE}/owed.restore"), &format!("1 {id}"), 0o600);
        host.joined = true;
        let mut old = std::mem::replace(&mut self.members, vec![i]).into_iter();
        let is_split = old.any(|other| other != i && self.hosts[other].is_up());
        self.require(!is_split, "a controller was restored beside one that runs");
        self.tokens.clear();
        Ok(())
    }

    /// `healthy` fails while the node's k0s has `SICK` in its environment.
    fn check(&mut self, i: usize, command: &str, node: &str) -> Result<(), String> {
        match command {
            "healthy" if self.hosts[super::api::index(node)].has("SICK") => {
                Err(format!("{node} is sick"))
            }
            "healthy" => Ok(()),
            _ => self.hosts[i]
                .run_hook(
                    &command.replace("${MUSTER_NODE}", node),
                    &Environment::new(),
                )
                .map(drop),
        }
    }

    fn run_command(&mut self, i: usize, command: &RunCommand, attempt: &str) -> Said {
        if let Some((run, tried, said)) = &self.hosts[i].last_command
            && (tried == attempt || (*run == command.run && said.is_ok()))
        {
            return said.clone();
        }
        self.judge_command(i);
        let host = &mut self.hosts[i];
        let said = host.run_hook(&command.command, &command.environment);
        host.last_command = Some((command.run.clone(), attempt.to_owned(), said.clone()));
        said
    }

    pub fn require_api(&self, i: usize) -> Result<(), String> {
        if self.api_is_ready(i) {
            Ok(())
        } else {
            Err("k0s is not running".to_owned())
        }
    }

    pub fn perform(&mut self, i: usize, op: &Op) -> Said {
        let host = &mut self.hosts[i];
        match op {
            Op::Observe {
                paths, asks_reboot, ..
            } => {
                let reboot = if *asks_reboot {
                    section("reboot", host.reboot_answer())
                } else {
                    String::new()
                };
                return Ok(self.observe(i, paths) + &reboot);
            }
            Op::Health { .. } => return Ok(self.health(i)),
            Op::Preflight(destinations) => return Ok(self.preflight(i, destinations)),
            Op::Sysinfo { binary, .. } => return host.sysinfo(binary),
            Op::Journal { .. } => {
                let messages = ["starting", "Error: BAD is set", "Error: BAD is set"];
                return Ok(messages
                    .map(|text| format!("{{\"MESSAGE\":\"{text}\"}}\n"))
                    .concat());
            }
            Op::Read(paths) => {
                let texts = paths
                    .iter()
                    .map(|path| Ok(section(&format!("text {path}"), &host.text(path)?)));
                return Ok(format!("B\n{}", texts.collect::<Said>()?));
            }
            Op::Survivors(paths) => {
                let mut found = BTreeSet::new();
                for file in host.files.keys() {
                    for path in paths
                        .iter()
                        .filter(|path| Path::new(file).starts_with(path))
                    {
                        match file[path.len()..].split_once('/') {
                            Some((inner, _)) if path.ends_with('/') => {
                                found.insert(format!("{path}{inner}"))
                            }
                            _ => !path.ends_with('/') && found.insert(path.clone()),
                        };
                    }
                }
                return Ok(found.iter().map(|path| format!("{path}\n")).collect());
            }
            Op::Fetch { url, .. } => return Ok(self.download(url).unwrap_or_default()),
            Op::Stage(files) => files.iter().try_for_each(|file| self.stage(i, file))?,
            Op::Validate { binary, config, .. } => {
                let mut said = format!(
                    "B\n{}",
                    section(
                        "version",
                        version_in(&host.text(binary)?).ok_or("it does not run")?
                    )
                );
                if config
                    .as_ref()
                    .is_some_and(|path| host.text(path).unwrap().contains("not a range"))
                {
                    said += &section("invalid", "podCIDR is invalid");
                }
                return Ok(said);
            }
            Op::Write { .. } if host.transaction.is_some() => {
                return Err("an earlier change is neither confirmed nor rolled back".to_owned());
            }
            Op::Write { commit, note } => {
                note.iter()
                    .for_each(|note| host.noted = format!("{} {}", note.instance, note.stamp));
                host.change(&commit.changes, &mut Vec::new())?;
            }
            Op::Commit {
                commit,
                transaction,
                timer,
            } => self.commit(i, commit, transaction, *timer)?,
            Op::Restart { transaction, .. } => self.restart_once(i, transaction, false)?,
            Op::Reboot { transaction, .. } => self.restart_once(i, transaction, true)?,
            Op::EndTransaction {
                transaction,
                verdict,
            } => {
                if host
                    .transaction
                    .as_ref()
                    .is_some_and(|open| open.id == *transaction)
                {
                    self.end_transaction(i, *verdict);
                }
                return Ok(if self.hosts[i].rolled_back == *transaction {
                    "undone"
                } else {
                    ""
                }
                .to_owned());
            }
            Op::Disarm { transaction } => match &mut host.transaction {
                Some(open) if open.id == *transaction => {
                    (open.disarmed, open.delay, open.timer) = (true, None, None)
                }
                _ => return Ok("undone".to_owned()),
            },
            Op::Check { command, node, .. } => self.check(i, command, node)?,
            Op::OweHook(point) => host.write(&format!("{STATE}/owed.{point}"), "1\n", 0o600),
            Op::CreateToken { .. } => {
                self.require_api(i)?;
                let host = &self.hosts[i];
                let age = host.process.as_ref().unwrap().started.elapsed();
                if host.has("LATE_STATUS") && age < 2 * START_TIME {
                    return Err("failed to get k0s status".to_owned());
                }
                let token = format!("token{}", self.next_serial());
                self.tokens.insert(token.clone());
                self.hosts[i].tokens.push(token.clone());
                return Ok(token);
            }
            Op::Tidy { .. } if host.transaction.is_some() => {}
            Op::Tidy { .. } => {
                host.files.retain(|path, _| !path.contains("/.muster-"));
                let own = std::mem::take(&mut host.tokens);
                self.tokens.retain(|token| !own.contains(token));
            }
            Op::Hook {
                command,
                environment,
            } => return host.run_hook(command, environment),
            Op::NoteDetached { pod, .. } => {
                let note = format!("1 {} {} {}\n", pod.namespace, pod.name, pod.hand_back);
                host.write(
                    &format!("{STATE}/detached/{}_{}.pod", pod.node, pod.uid),
                    &note,
                    0o600,
                )
            }
            Op::ForgetDetached(node) => {
                let start = format!("{STATE}/detached/{node}_");
                host.files.retain(|path, _| !path.starts_with(&start))
            }
            Op::HasLed => drop(host.files.remove(&format!("{STATE}/owed.lead"))),
            Op::HookPassed(point) => drop(host.files.remove(&format!("{STATE}/owed.{point}"))),
            Op::Backup { into, stays, .. } => {
                self.require_api(i)?;
                let host = &mut self.hosts[i];
                let mut archive = host.data.archive();
                archive.truncate(archive.len() - usize::from(host.cuts_backups_short) * 20);
                std::fs::write(into, archive).unwrap();
                if *stays {
                    let version = host.process.as_ref().unwrap().version().to_owned();
                    host.write(NEW_BACKUP, &version, 0o600);
                }
            }
            Op::KeepBackup { hop } => {
                let last = format!("{STATE}/before-upgrade.tar.gz");
                let text = host.text(NEW_BACKUP).or(host.text(&last))?;
                let path = format!(
                    "{STATE}/before-{}.tar.gz",
                    hop.as_deref().unwrap_or("upgrade")
                );
                host.files.remove(NEW_BACKUP);
                host.write(&last, &text, 0o600);
                host.write(&path, &text, 0o600);
                return Ok(path);
            }
            Op::Send { path, into } => {
                let text = host.text(path)?;
                let archive = Data::of_text(&text).map(Data::archive);
                std::fs::write(into, archive.unwrap_or(text.into_bytes())).unwrap()
            }
            Op::Rehearse(rehearsal) => return self.rehearse(i, rehearsal),
            Op::ListImages { binary, .. } => return self.list_images(i, binary),
            Op::AddUsers(_) => {}
            Op::Fence(_) => self.fence(i),
            Op::RestoreFinished => drop(host.files.remove(&format!("{STATE}/owed.restore"))),
            Op::ImportImages(bundle) => host.import(bundle)?,
            Op::Restore { archive, id, .. } => self.restore(i, archive, id)?,
            Op::Kubectl { arguments, .. } => {
                self.require_api(i)?;
                assert_eq!(
                    arguments,
                    &["get", "--raw", "/readyz"],
                    "the simulated kubectl has no other command"
                );
                return Ok("ok".to_owned());
            }
            Op::StopComponent(name) => self.stop_component(name, i),
            Op::Reset(wipe) => return Ok(self.reset(i, wipe)),
            Op::RebootPending => return Ok(host.reboot_answer().to_owned()),
            Op::Run { command, attempt } => return self.run_command(i, command, attempt),
            Op::MaintenanceComplete(line) => {
                let text = host.text(MAINTAINED).unwrap_or_default() + line;
                host.write(MAINTAINED, &text, 0o600);
            }
            Op::ForgetMaintenance => {
                host.files.remove(MAINTAINED);
                host.last_command = None;
            }
            Op::History(_) => return Ok(format!("B\n{}", section("end", ""))),
            Op::Exec { .. } | Op::Logs(_) | Op::Record { .. } | Op::Verify { .. } => {
                panic!("only the lab has {}", op.name())
            }
        }
        Ok(String::new())
    }
}
