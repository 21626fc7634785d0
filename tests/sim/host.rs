//! A host in memory: its files, its k0s process, and what each of muster's scripts does to them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::time::Instant;

use super::world::{Fault, World, address};
use crate::digest::Digest;
use crate::host::{
    Attempt, Change, Endpoint, Holder, HostError, Lease, Machine, Op, Payload, Purpose, Request,
    Response, Site, Swap,
};
use crate::systemd::{self, Unit};

const BINARY: &str = "/usr/local/bin/k0s";
const PKI: &str = "/var/lib/k0s/pki";
const KUBELET_CONF: &str = "/var/lib/k0s/kubelet.conf";
const START_TIME: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct File {
    pub text: String,
    mode: u32,
    written: Instant,
}

pub struct Process {
    pub id: usize,
    pub started: Instant,
    pub argv: Vec<String>,
    pub environment: BTreeMap<String, String>,
    /// A binary's content is its version.
    pub version: String,
    /// Whether the host joined the cluster with this start.
    pub is_first: bool,
}

pub struct Turn {
    id: String,
    previous: Vec<(String, Option<File>)>,
    before: Option<usize>,
    restarted: bool,
    pub timer: Option<Instant>,
    delay: Option<Duration>,
}

#[derive(Default)]
pub struct Host {
    pub files: BTreeMap<String, File>,
    pub process: Option<Process>,
    pub turn: Option<Turn>,
    pub lock: Option<Holder>,
    pub last_run: Option<String>,
    pub cut_until: Option<Instant>,
    pub boots: usize,
    pub last_seen_up: Option<Instant>,
    pub clock_ahead: u64,
    /// Added to the time of every step.
    pub lag: Duration,
    pub machine_id: Option<&'static str>,
    /// Fails to start, whatever its files say.
    pub broken: bool,
    joined: bool,
    undone: String,
    noted: String,
    tokens: Vec<String>,
}

impl Host {
    /// A process with `BAD` in its environment never comes up.
    pub fn is_up(&self) -> bool {
        self.process.as_ref().is_some_and(|process| {
            self.joined
                && !self.broken
                && !process.environment.contains_key("BAD")
                && process.started.elapsed() >= START_TIME
        })
    }

    pub fn runs_pods(&self) -> bool {
        self.process.as_ref().is_some_and(|process| {
            process.argv[1] == "worker"
                || process
                    .argv
                    .iter()
                    .any(|flag| flag == "--enable-worker=true")
        })
    }

    pub fn write(&mut self, path: &str, text: &str, mode: u32) {
        self.files.insert(
            path.to_owned(),
            File {
                text: text.to_owned(),
                mode,
                written: Instant::now(),
            },
        );
    }

    pub fn copy(&self) -> Self {
        Self {
            files: self.files.clone(),
            joined: self.joined,
            ..Self::default()
        }
    }

    fn service(&self) -> Option<&'static str> {
        ["k0scontroller", "k0sworker"]
            .into_iter()
            .find(|service| self.files.contains_key(&systemd::unit_path(service)))
    }
}

fn section(name: &str, body: &str) -> String {
    format!("\nB {name}\n{body}")
}

impl World {
    pub fn stop(&mut self, i: usize) {
        if self.hosts[i].is_up() {
            self.hosts[i].last_seen_up = Some(Instant::now());
        }
        self.hosts[i].process = None;
    }

    fn join(&mut self, i: usize, argv: &[String]) {
        let token = argv
            .iter()
            .find_map(|flag| flag.strip_prefix("--token-file="))
            .map(|path| self.hosts[i].files.get(path).map(|file| file.text.clone()));
        match token {
            None => self.require(
                self.members.is_empty() && argv[1] == "controller",
                "a second cluster was founded",
            ),
            Some(token)
                if token
                    .as_ref()
                    .is_some_and(|token| self.tokens.contains(token)) => {}
            Some(_) => return,
        }
        if argv[1] == "controller" {
            self.require(
                !self.members.contains(&i),
                "a controller joined while its old member was listed",
            );
            self.members.push(i);
            let names = [
                "ca.crt",
                "admin.crt",
                "admin.key",
                "etcd/ca.crt",
                "apiserver-etcd-client.crt",
                "apiserver-etcd-client.key",
            ];
            names
                .iter()
                .for_each(|name| self.hosts[i].write(&format!("{PKI}/{name}"), "pem", 0o600));
            self.hosts[i].write(
                &format!("{PKI}/admin.conf"),
                "server: https://localhost:6443",
                0o600,
            );
        } else {
            let text = format!(
                "certificate-authority-data: {}\nserver: https://{}:6443\n",
                BASE64_STANDARD.encode("pem"),
                address(self.members[0])
            );
            self.hosts[i].write(KUBELET_CONF, &text, 0o600);
        }
        self.hosts[i].joined = true;
    }

    pub fn start(&mut self, i: usize) {
        self.stop(i);
        let host = &self.hosts[i];
        let Some(service) = host.service() else {
            return;
        };
        let argv = Unit::parse(&host.files[&systemd::unit_path(service)].text)
            .argv
            .unwrap();
        let environment = host
            .files
            .get(&systemd::environment_path(service))
            .map(|file| systemd::parse_environment(&file.text))
            .unwrap_or_default();
        let version = host.files[BINARY].text.clone();
        let is_first = !host.joined;
        if is_first {
            self.join(i, &argv);
        }
        self.hosts[i].process = Some(Process {
            id: self.next_serial(),
            started: Instant::now(),
            argv,
            environment,
            version,
            is_first,
        });
        self.starts.push(i);
    }

    pub fn reboot(&mut self, i: usize) {
        let host = &mut self.hosts[i];
        (host.boots, host.lock, host.last_run, host.noted) =
            (host.boots + 1, None, None, String::new());
        host.turn
            .iter_mut()
            .for_each(|turn| turn.timer = turn.delay.map(|delay| Instant::now() + delay));
        self.start(i);
    }

    /// A restart on muster's own orders, which has to be a safe one.
    fn restart(&mut self, i: usize, reboot: bool) {
        let (name, host) = (format!("h{i}"), &self.hosts[i]);
        // A reboot that muster could not foresee may have just taken another host away.
        let is_calm = self.hosts.iter().all(|host| host.boots == 0);
        if host.is_up() && is_calm {
            let others = self
                .nodes
                .iter()
                .filter(|(other, node)| {
                    **other != name && node["metadata"]["annotations"]["cordoned-by-hand"].is_null()
                })
                .count();
            let keeps_quorum = !self.members.contains(&i)
                || self.members.len() < 3
                || self.has_quorum_without(Some(i));
            self.require(keeps_quorum, "a restart took the quorum away");
            self.require(
                others == 0 || !self.pods.values().any(|pod| pod.node == name),
                "a node restarted under its pods",
            );
        }
        if reboot {
            self.reboot(i)
        } else {
            self.start(i)
        }
    }

    pub fn settle(&mut self, i: usize, keep: bool) {
        let host = &mut self.hosts[i];
        let Some(turn) = host.turn.take().filter(|_| !keep) else {
            return;
        };
        for (path, file) in turn.previous {
            host.files.remove(&path);
            host.files.extend(file.map(|file| (path, file)));
        }
        host.undone = turn.id;
        if turn.restarted || host.process.as_ref().map(|process| process.id) != turn.before {
            self.undos.push(i);
            if turn.before.is_some() {
                self.start(i)
            } else {
                self.stop(i)
            }
        }
    }

    fn swap(&mut self, i: usize, swap: &Swap) -> Result<(), &'static str> {
        let host = &mut self.hosts[i];
        match (&swap.purpose, &host.turn) {
            (Purpose::Turn { id, .. }, Some(turn)) if turn.id == *id => return Ok(()),
            (Purpose::Turn { id, .. }, None) if host.undone == *id => return Err("already undone"),
            (_, Some(_)) => return Err("an earlier change is open"),
            _ => {}
        }
        let mut previous = Vec::new();
        for change in &swap.changes {
            match change {
                Change::Put(slot) => previous.extend(host.files.remove(&slot.staged).map(|file| {
                    (
                        slot.path.clone(),
                        host.files.insert(slot.path.clone(), file),
                    )
                })),
                Change::Remove(slot) => {
                    previous.push((slot.path.clone(), host.files.remove(&slot.path)))
                }
                Change::Access(path, access) => {
                    host.files.get_mut(path).unwrap().mode = access.mode
                }
            }
        }
        match &swap.purpose {
            Purpose::Write { instance, revision } => host.noted = format!("{instance} {revision}"),
            Purpose::Turn { id, undo_after } => {
                let (before, timer) = (
                    host.process.as_ref().map(|process| process.id),
                    undo_after.map(|delay| Instant::now() + delay),
                );
                host.turn = Some(Turn {
                    id: id.clone(),
                    previous,
                    before,
                    restarted: false,
                    timer,
                    delay: *undo_after,
                });
            }
        }
        Ok(())
    }

    fn observe(&self, i: usize, site: &Site) -> String {
        let host = &self.hosts[i];
        let seconds = |at: Instant| (at - self.epoch).as_secs() + host.clock_ahead;
        let (service, uptime, machine_id) = (
            host.service().unwrap_or(site.service),
            self.epoch.elapsed().as_secs(),
            host.machine_id.map_or(i.to_string(), str::to_owned),
        );
        let mut facts = format!(
            "os=debian\nservice={service}\nbinary={BINARY}\nname=h{i}\nmachine-id={machine_id}\nboot={}\nuptime={uptime}\nmachine=x86_64\nnow={}\nsystemd=yes\nnoted={}\n",
            host.boots,
            seconds(Instant::now()),
            host.noted
        );
        let is_controller = host.joined && service == "k0scontroller";
        let (staged, turn) = (
            host.files.keys().any(|path| path.contains("/.muster-")),
            host.turn.as_ref(),
        );
        let switches = [
            ("etcd", is_controller),
            ("ca-key", is_controller),
            ("enabled", host.service().is_some()),
            ("staged", staged),
            ("tokens", !host.tokens.is_empty()),
        ];
        let of_turn = [
            ("timer", turn.is_some_and(|turn| turn.timer.is_some())),
            ("restarted", turn.is_some_and(|turn| turn.restarted)),
        ];
        facts.extend(
            switches
                .into_iter()
                .chain(of_turn)
                .filter(|(_, on)| *on)
                .map(|(name, _)| format!("{name}=yes\n")),
        );
        facts.extend(
            turn.map(|turn| format!("turn=1 {}\n", turn.id))
                .into_iter()
                .chain(
                    host.lock
                        .iter()
                        .map(|lock| format!("lock={} {}\n", lock.run, lock.description)),
                ),
        );

        let row = |path: &str, text: &str, mode: u32, written: u64| {
            let tag = if text.starts_with("v1.") { text } else { "" };
            format!(
                "{}|{tag}|{} {} t|{written}|{mode:o}|root|root|0|0|{path}\n",
                Digest::of(text),
                Digest::of(text).short(),
                text.len()
            )
        };
        let mut rows: String = host
            .files
            .iter()
            .map(|(path, file)| row(path, &file.text, file.mode, seconds(file.written)))
            .collect();
        let mut out = format!("B\n{}", section("host", &facts));
        out += &section(
            "addresses",
            &format!("2: eth0 inet {}/16 scope global eth0", address(i)),
        );
        out += &section("default-interface", "eth0");
        out.extend(
            host.files
                .iter()
                .map(|(path, file)| section(&format!("text {path}"), &file.text)),
        );
        out += &section(
            "service",
            if host.process.is_some() {
                "MainPID=7\nActiveState=active\nSubState=running"
            } else {
                "MainPID=0\nActiveState=inactive\nSubState=dead"
            },
        );
        if let Some(process) = &host.process {
            out += &section(
                "process",
                &format!(
                    "p{} {}",
                    process.id,
                    (process.started - self.epoch).as_millis() / 10
                ),
            );
            out += &section("text /proc/7/cmdline", &process.argv.join("\0"));
            out += &section(
                "text /proc/7/environ",
                &process
                    .environment
                    .iter()
                    .map(|(name, value)| format!("{name}={value}\0"))
                    .collect::<String>(),
            );
            rows += &row("/proc/7/exe", &process.version, 0o750, 0);
        }
        out + &section("files", &rows) + &section("end", "")
    }

    fn pulse(&self, i: usize) -> String {
        let host = &self.hosts[i];
        let Some(process) = &host.process else {
            return format!("B\n{}", section("service", "ActiveState=inactive"));
        };
        let is_failing = process.started.elapsed() >= START_TIME && !host.is_up();
        let exits = if is_failing {
            process.started.elapsed().as_secs() / 3
        } else {
            0
        };
        let names = [
            "kube-apiserver",
            "kube-scheduler",
            "kube-controller-manager",
            "kubelet",
        ]
        .into_iter()
        .filter(|_| host.is_up());
        let environment: String = process
            .environment
            .iter()
            .map(|(name, value)| format!("{name}={value}\0"))
            .collect();
        let sections = [
            section("service", &format!("ActiveState=active\nNRestarts={exits}")),
            section(
                "host",
                &format!(
                    "instance=p{}\nboot={}\nuptime=9\nstatus=yes",
                    process.id, host.boots
                ),
            ),
            section("environment", &environment),
            section(
                "components",
                &names
                    .map(|name| format!("{name}.pid 0\n"))
                    .collect::<String>(),
            ),
        ];
        format!("B\n{}", sections.concat())
    }

    fn perform(&mut self, i: usize, op: &Op) -> Result<String, &'static str> {
        match op {
            Op::Observe { site, .. } => return Ok(self.observe(i, site)),
            Op::Pulse { .. } => return Ok(self.pulse(i)),
            Op::Journal { .. } => {
                return Ok("starting\nError: BAD is set\nError: BAD is set\n".to_owned());
            }
            Op::Vet { binary, .. } => {
                return Ok(format!(
                    "B\n{}",
                    section(
                        "version",
                        &self.hosts[i].files.get(binary).ok_or("no such file")?.text
                    )
                ));
            }
            Op::Stage(files) => {
                for file in files {
                    let text = match &file.payload {
                        Payload::Text(text) => text.to_string(),
                        Payload::Url { url, .. } => {
                            url.rsplit('/').next().unwrap().replace("%2B", "+")
                        }
                        Payload::Local { .. } => return Err("the simulation has no local files"),
                    };
                    self.hosts[i].write(&file.slot.staged, &text, file.access.mode);
                }
            }
            Op::Swap { swap, .. } => self.swap(i, swap)?,
            Op::Restart { id, reboot, .. } => {
                let turn = self.hosts[i]
                    .turn
                    .as_mut()
                    .filter(|turn| turn.id == *id)
                    .ok_or("already undone")?;
                if !std::mem::replace(&mut turn.restarted, true) {
                    self.restart(i, *reboot);
                }
            }
            Op::Settle { id, keep } => {
                if self.hosts[i]
                    .turn
                    .as_ref()
                    .is_some_and(|turn| turn.id == *id)
                {
                    self.settle(i, *keep);
                }
                return Ok(if self.hosts[i].undone == *id {
                    "undone"
                } else {
                    ""
                }
                .to_owned());
            }
            Op::CreateToken { .. } => {
                let token = format!("token{}", self.next_serial());
                self.tokens.insert(token.clone());
                self.hosts[i].tokens.push(token.clone());
                return Ok(token);
            }
            Op::Tidy { tokens, .. } if self.hosts[i].turn.is_none() => {
                self.hosts[i]
                    .files
                    .retain(|path, _| !path.contains("/.muster-"));
                let own = if *tokens {
                    std::mem::take(&mut self.hosts[i].tokens)
                } else {
                    Vec::new()
                };
                self.tokens.retain(|token| !own.contains(token));
            }
            Op::Reset { .. } => {
                self.require(
                    !self.members.contains(&i),
                    "a controller was wiped while it was a member",
                );
                self.hosts[i] = Host {
                    lock: self.hosts[i].lock.take(),
                    last_run: self.hosts[i].last_run.take(),
                    ..Host::default()
                };
            }
            _ => {}
        }
        Ok(String::new())
    }
}

pub struct Link {
    pub world: Arc<Mutex<World>>,
    pub index: usize,
}

impl Link {
    /// Does one step after a seeded delay, unless a fault gets in the way.
    async fn step<T>(
        &self,
        what: &str,
        writes: bool,
        action: impl FnOnce(&mut World) -> Result<T, HostError>,
    ) -> Result<T, HostError> {
        let delay = self.world.lock().unwrap().rng.below(60);
        let lag = self.world.lock().unwrap().hosts[self.index].lag;
        tokio::time::sleep(lag + Duration::from_millis(1 + delay as u64)).await;
        let outcome = {
            let world = &mut *self.world.lock().unwrap();
            world.advance();
            let fault = world.step(self.index, what, writes);
            let host = &mut world.hosts[self.index];
            host.cut_until.take_if(|until| *until <= Instant::now());
            let dropped = || Err(HostError::Dropped("reset by peer".to_owned()));
            match fault {
                _ if host.cut_until.is_some() => {
                    Some(Err(HostError::Unreachable("no route".to_owned())))
                }
                Some(Fault::Refused) => Some(Err(HostError::Failed {
                    step: "the step",
                    status: 1,
                    stderr: "injected".to_owned(),
                })),
                Some(Fault::DroppedBefore | Fault::Reboot) => Some(dropped()),
                Some(Fault::DroppedAfter) => Some(action(world).and(dropped())),
                Some(fault @ (Fault::KilledBefore | Fault::KilledAfter)) => {
                    drop((fault == Fault::KilledAfter).then(|| action(world)));
                    world.killed.notify_one();
                    None
                }
                _ => Some(action(world)),
            }
        };
        match outcome {
            Some(result) => result,
            None => std::future::pending().await,
        }
    }
}

struct Held(Link, String);

impl Drop for Held {
    fn drop(&mut self) {
        if let Ok(mut world) = self.0.world.lock() {
            world.hosts[self.0.index]
                .lock
                .take_if(|lock| lock.run == self.1);
        }
    }
}

#[async_trait]
impl Lease for Held {
    async fn renew(&mut self) -> Result<(), HostError> {
        let host = &self.0.world.lock().unwrap().hosts[self.0.index];
        let is_ours =
            host.cut_until.is_none() && host.lock.as_ref().is_some_and(|lock| lock.run == self.1);
        if is_ours {
            Ok(())
        } else {
            Err(HostError::Dropped("gone".to_owned()))
        }
    }

    async fn release(self: Box<Self>) {}
}

#[async_trait]
impl Machine for Link {
    async fn run(&self, op: &Op) -> Result<Vec<u8>, HostError> {
        let writes = !matches!(
            op,
            Op::Observe { .. }
                | Op::Pulse { .. }
                | Op::Journal { .. }
                | Op::Vet { .. }
                | Op::Fetch { .. }
        );
        let failed = |stderr: &str| HostError::Failed {
            step: op.name(),
            status: 1,
            stderr: stderr.to_owned(),
        };
        self.step(op.name(), writes, |world| {
            world
                .perform(self.index, op)
                .map(String::into_bytes)
                .map_err(failed)
        })
        .await
    }

    async fn request(&self, endpoint: &Endpoint, request: &Request) -> Result<Response, HostError> {
        if let Some(answer) = super::api::hiccup(&self.world, request).await {
            return answer;
        }
        let is_etcd = endpoint.url.ends_with(":2379");
        let writes = if is_etcd {
            request.path.ends_with("remove")
        } else {
            request.method != "GET" && !request.path.contains("dryRun")
        };
        self.step(&request.path, writes, |world| {
            world.serve(self.index, is_etcd, request)
        })
        .await
    }

    async fn lock(&self, holder: &Holder) -> Result<Attempt, HostError> {
        let take = |world: &mut World| {
            let host = &mut world.hosts[self.index];
            Ok(host
                .lock
                .clone()
                .ok_or_else(|| host.last_run.replace(holder.run.clone())))
        };
        Ok(match self.step("lock", false, take).await? {
            Ok(other) => Attempt::Held(other),
            Err(previous) => {
                self.world.lock().unwrap().hosts[self.index].lock = Some(holder.clone());
                Attempt::Taken {
                    lease: Box::new(Held(
                        Link {
                            world: self.world.clone(),
                            index: self.index,
                        },
                        holder.run.clone(),
                    )),
                    previous,
                }
            }
        })
    }
}
