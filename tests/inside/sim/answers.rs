//! What `observe.sh`, `preflight.sh` and `health.sh` print on a simulated host.

use tokio::time::Instant;

use super::host::{BINARY, File, Process, STATE, Transaction, version_in};
use super::world::{World, address};
use crate::digest::Digest;
use crate::facts::{Destination, InstallPaths};

pub fn section(name: &str, body: &str) -> String {
    format!("\nB {name}\n{body}")
}

fn environ(process: &Process) -> String {
    process
        .environment
        .iter()
        .map(|(name, value)| format!("{name}={value}\0"))
        .collect()
}

fn row(path: &str, text: &str, tag: &str, mode: u32, owner: &str, written: u64) -> String {
    let tag = if path == BINARY || path.ends_with("/exe") {
        version_in(text).unwrap_or_default()
    } else {
        tag
    };
    let digest = Digest::of(text);
    format!(
        "{digest}|{tag}|{} {} t|{written}|{mode:o}|{owner}|root|0|0|{path}\n",
        digest.short(),
        text.len()
    )
}

impl World {
    fn seconds(&self, i: usize, at: Instant) -> u64 {
        (at - self.epoch).as_secs() + self.hosts[i].clock_ahead
    }

    fn host_section(&self, i: usize, service: &str) -> String {
        let host = &self.hosts[i];
        let machine_id = host.machine_id.map_or(i.to_string(), str::to_owned);
        let mut lines = vec![
            format!(
                "os=debian\nservice={service}\nbinary={BINARY}\nname=h{i}\nmachine-id={machine_id}\nmachine=x86_64\nsystemd=yes"
            ),
            format!(
                "boot={}\nuptime={}\nnow={}\nnoted={}",
                host.boots,
                self.epoch.elapsed().as_secs(),
                self.seconds(i, Instant::now()),
                host.noted
            ),
        ];
        let memory = if host.is_short_of_memory { 500 } else { 8000 };
        lines.push(format!("memory={} kB", memory << 10));
        let open = host.transaction.as_ref();
        let running = host.process.as_ref().map(|process| process.id);
        let has_started_for_good = |open: &Transaction| {
            open.delay.is_none() && open.before.is_some() && open.before != running
        };
        let uses_kine = host
            .text("/etc/k0s/k0s.yaml")
            .is_ok_and(|text| text.contains("type: kine"));
        let switches = [
            (
                "etcd",
                host.joined && service == "k0scontroller" && !uses_kine,
            ),
            ("ca-key", host.files.contains_key("/var/lib/k0s/pki/ca.key")),
            ("enabled", host.service().is_some()),
            ("staged", !host.hidden_files().is_empty()),
            ("tokens", !host.tokens.is_empty()),
            ("resetting", host.half_reset),
            ("timer", open.is_some_and(|open| open.timer.is_some())),
            (
                "restarted",
                open.is_some_and(|open| open.restarted || has_started_for_good(open)),
            ),
            ("disarmed", open.is_some_and(|open| open.disarmed)),
        ];
        lines.extend(
            switches
                .into_iter()
                .filter(|(_, on)| *on)
                .map(|(name, _)| format!("{name}=yes")),
        );
        lines.extend(
            host.files
                .keys()
                .filter_map(|path| path.strip_prefix(STATE)?.strip_prefix("/owed."))
                .map(|point| format!("owed.{point}=yes")),
        );
        let owed = host.text(&format!("{STATE}/owed.restore"));
        lines.extend(owed.map(|record| format!("restore={record}")));
        lines.extend(open.map(|open| format!("turn=1 {}", open.id)));
        lines.extend(
            host.lock
                .iter()
                .map(|lock| format!("lock={} {}", lock.run, lock.description)),
        );
        section("host", &lines.join("\n"))
    }

    pub fn observe(&self, i: usize, paths: &InstallPaths) -> String {
        let host = &self.hosts[i];
        let is_described =
            |(path, _): &(&String, &File)| !path.contains("/.muster-") && !path.contains("/owed.");
        let files = || host.files.iter().filter(is_described);
        let mut rows: String = files()
            .map(|(path, file)| {
                row(
                    path,
                    &file.text,
                    &file.tag,
                    file.mode,
                    &file.owner,
                    self.seconds(i, file.written),
                )
            })
            .collect();
        let mut out = format!(
            "B\n{}",
            self.host_section(i, host.service().unwrap_or(paths.service))
        );
        out += &section(
            "addresses",
            &format!("2: eth0 inet {}/16 scope global eth0", address(i)),
        );
        out += &section("default-interface", "eth0");
        let drop_ins = files().filter(|(path, _)| path.starts_with("/etc/k0s/containerd.d/"));
        out += &section(
            "in-effect",
            &drop_ins
                .map(|(path, _)| format!("{path}\n"))
                .collect::<String>(),
        );
        let backups =
            files().filter(|(path, _)| path.starts_with(STATE) && path.ends_with(".tar.gz"));
        let backups =
            backups.map(|(path, file)| format!("{} 1 {path}\n", self.seconds(i, file.written)));
        out += &section("backups", &backups.collect::<String>());
        out.extend(files().map(|(path, file)| section(&format!("text {path}"), &file.text)));
        if let Some(process) = &host.process {
            out += &section("service", "MainPID=7\nActiveState=active\nSubState=running");
            out += &section(
                "process",
                &format!(
                    "p{} {}",
                    process.id,
                    (process.started - self.epoch).as_millis() / 10
                ),
            );
            out += &self.components(i);
            out += &section("text /proc/7/cmdline", &process.argv.join("\0"));
            out += &section("text /proc/7/environ", &environ(process));
            rows += &row("/proc/7/exe", &process.binary, "", 0o750, "root", 0);
        } else {
            out += &section("service", "MainPID=0\nActiveState=inactive\nSubState=dead");
        }
        out + &section("files", &rows) + &section("end", "")
    }

    pub fn preflight(&self, i: usize, destinations: &[Destination]) -> String {
        let host = &self.hosts[i];
        let cgroup = if host.has_cgroup_v1 {
            "cgroup-v1=yes\n"
        } else {
            ""
        };
        let service = if host.service().is_some() {
            "service=yes"
        } else {
            ""
        };
        let mut out = format!(
            "B\n{}",
            section(
                "host",
                &format!("bgp-sessions={}\n{cgroup}{service}", self.bgp_sessions(i))
            )
        );
        let listeners = host
            .taken_ports
            .iter()
            .map(|port| format!("LISTEN 0 9 *:{port} *:* users:((\"busybox\"))\n"));
        out += &section("listeners", &listeners.collect::<String>());
        for (path, file) in &host.files {
            if path.starts_with("/etc/k0s/containerd.d/") && path.ends_with(".toml") {
                out += &section(&format!("drop-in {path}"), &file.text);
            }
        }
        let connect = |to: &Destination| {
            let listens = match (0..self.hosts.len()).find(|other| address(*other) == to.address) {
                Some(other) => {
                    self.hosts[other].is_up() || self.hosts[other].taken_ports.contains(&to.port)
                }
                None => to.address != "127.0.0.1" || host.taken_ports.contains(&to.port),
            };
            let outcome = if to.address.starts_with("10.244.") && self.has_lost_routes(i) {
                "124|"
            } else if listens {
                "0|"
            } else {
                "1|Connection refused"
            };
            format!("{}|{}|{outcome}\n", to.address, to.port)
        };
        out += &section(
            "connections",
            &destinations.iter().map(connect).collect::<String>(),
        );
        out + &section("end", "")
    }

    fn components(&self, i: usize) -> String {
        let mut components = String::new();
        for name in [
            "etcd",
            "kube-apiserver",
            "kube-scheduler",
            "kube-controller-manager",
            "kubelet",
        ] {
            let is_lost =
                self.hosts[i].has_lost_scheduler && matches!(name, "kube-scheduler" | "kubelet");
            if !is_lost && self.component_start(name, i).is_some() {
                components += &format!("{name}.pid 0 S\n");
            }
        }
        section("components", &components)
    }

    pub fn health(&self, i: usize) -> String {
        let host = &self.hosts[i];
        let Some(process) = &host.process else {
            return format!(
                "B\n{}",
                section("service", "ActiveState=inactive")
                    + &section("host", &format!("boot={}", host.boots))
            );
        };
        let is_failing = process.started.elapsed() >= host.start_time() && !host.is_up();
        let exits = if is_failing {
            process.started.elapsed().as_secs() / 3
        } else {
            host.auto_restarts
        };
        // Components that are old at once spare the other tests some looks.
        let uptime = if host.has("TRUE_AGES") {
            process
                .started
                .elapsed()
                .saturating_sub(host.start_time())
                .as_secs_f64()
        } else {
            99.0
        };
        let sections = [
            section("service", &format!("ActiveState=active\nNRestarts={exits}")),
            section(
                "host",
                &format!(
                    "instance=p{}\nboot={}\nuptime={uptime}\nstatus=yes",
                    process.id, host.boots
                ),
            ),
            section("environment", &environ(process)),
            self.components(i),
        ];
        format!("B\n{}", sections.concat())
    }
}
