//! A lab with a k0sctl.yaml, and ways to look at it that do not go through muster.

mod net;
mod ran;

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

pub use net::Net;
pub use ran::Ran;

pub const LAB: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/lab");
pub const NEW: &str = "v1.34.3+k0s.0";
pub const OLD: &str = "v1.33.12+k0s.0";
/// The first that refuses cgroup v1.
pub const NEXT: &str = "v1.35.4+k0s.0";
/// The first with containerd 2.
pub const LATEST: &str = "v1.36.3+k0s.0";
/// The components that would pull an image.
pub const DISABLED: &str = "--disable-components=coredns,konnectivity-server,kube-proxy,metrics-server,autopilot,windows-node";

pub fn muster_path() -> String {
    std::env::var("MUSTER").unwrap_or_else(|_| {
        option_env!("CARGO_BIN_EXE_muster")
            .unwrap_or("muster")
            .to_owned()
    })
}

pub fn address(host: usize) -> String {
    format!("10.77.0.{}", 10 + host)
}

/// The objects of one small application, which runs no pod.
pub fn application(number: usize) -> [Value; 4] {
    let labels = json!({"app": format!("app-{number}")});
    let metadata = json!({"name": labels["app"], "namespace": "default", "labels": labels});
    let container = json!({"name": "app", "image": "example.com/app:1", "args": ["--serve"],
        "ports": [{"containerPort": 8080}], "env": [{"name": "MODE", "value": "fast"}],
        "resources": {"requests": {"cpu": "100m", "memory": "64Mi"}}});
    [
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"mode": "fast"}}),
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"password": format!("password-{number}")}}),
        json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"selector": labels, "ports": [{"port": 80, "targetPort": 8080}]}}),
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": {"replicas": 0, "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}}}}),
    ]
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(180);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(250));
    }
}

pub struct Lab {
    pub net: Net,
    pub size: usize,
    pub config: RefCell<Value>,
    pub manifests: RefCell<Vec<Value>>,
}

impl std::ops::Deref for Lab {
    type Target = Net;

    fn deref(&self) -> &Net {
        &self.net
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.print_cluster();
        }
        if std::env::var_os("KEEP_LAB").is_none() || !std::thread::panicking() {
            let _ = self.lab(&["down"]).output();
        }
    }
}

impl Lab {
    /// Bare hosts, one for each role, and a file that lists them.
    pub fn boot(name: &str, roles: &[&str]) -> Self {
        Self::boot_on(
            if std::env::var("SUITE").is_ok_and(|suite| suite == "bookworm") {
                "bookworm"
            } else {
                "trixie"
            },
            name,
            roles,
        )
    }

    pub fn boot_on(suite: &'static str, name: &str, roles: &[&str]) -> Self {
        let name = format!(
            "{name}{}",
            if std::env::var_os("K0S").is_some() {
                "-k0s"
            } else {
                ""
            }
        );
        let net = Net {
            dir: format!("/var/tmp/muster-lab/{name}").into(),
            name,
            suite,
        };
        let lab = Self {
            net,
            size: roles.len(),
            config: RefCell::default(),
            manifests: RefCell::default(),
        };
        lab.control(&["up", &roles.len().to_string()]);
        let k0s: Value = serde_saphyr::from_str(include_str!("../../k0s.yaml")).unwrap();
        let binary = lab.k0s(NEW);
        let host = |(i, role): (usize, &&str)| {
            let flags = if *role == "worker" {
                json!([])
            } else {
                json!([DISABLED])
            };
            let image = json!({"src": lab.payload("idle.tar"), "dstDir": "/var/lib/k0s/images"});
            let files = if *role == "controller" {
                json!([])
            } else {
                json!([image])
            };
            json!({"role": role, "ssh": {"address": address(i + 1), "keyPath": lab.path("key"), "user": std::env::var("LOGIN").ok()}, "k0sBinaryPath": binary, "installFlags": flags, "files": files})
        };
        let hosts: Vec<Value> = roles.iter().enumerate().map(host).collect();
        lab.edit(|spec| *spec = json!({"hosts": hosts, "k0s": {"version": NEW, "config": k0s}}));
        lab
    }

    pub fn cluster(name: &str, controllers: usize, workers: usize) -> Self {
        Self::boot(
            name,
            &[vec!["controller"; controllers], vec!["worker"; workers]].concat(),
        )
    }

    pub fn payload(&self, name: &str) -> String {
        format!(
            "{}/payload/{name}",
            std::env::var("LAB_CACHE").unwrap_or_else(|_| "/var/cache/muster-lab".to_owned())
        )
    }

    pub fn k0s(&self, version: &str) -> String {
        self.control(&["k0s", version])
    }

    /// Whether that version is to be had. Real k0s has only those that were built.
    pub fn has_k0s(&self, version: &str) -> bool {
        Ran::of(self.lab(&["k0s", version]).spawn().unwrap()).code == 0
    }

    pub fn use_version(&self, version: &str) {
        let binary = self.k0s(version);
        self.edit(|spec| spec["k0s"]["version"] = version.into());
        self.edit_hosts(self.listed(), |host| {
            host["k0sBinaryPath"] = binary.as_str().into()
        });
    }

    /// Has a new cluster run the version that `K0S` is, which from v1.35 has to be told to accept cgroup v1.
    pub fn use_version_under_test(&self) {
        let asked = self.run(&[&self.control(&["k0s"]), "version"]).ok();
        let version = asked.out.trim();
        self.use_version(version);
        if version >= "v1.35" {
            // Without its value, k0sctl would take the flag for a change in every run.
            self.add_flag(self.listed(), "--ignore-pre-flight-checks=true");
            self.edit(|spec| {
                spec["k0s"]["config"]["spec"]["workerProfiles"][0]["values"]["failCgroupV1"] =
                    false.into()
            });
        }
    }

    /// Whether its kubelets call pods with probes not Ready when they start.
    pub fn resets_readiness(&self) -> bool {
        self.config.borrow()["k0s"]["version"].as_str() < Some("v1.35")
    }

    pub fn listed(&self) -> std::ops::RangeInclusive<usize> {
        1..=self.config.borrow()["hosts"].as_array().unwrap().len()
    }

    /// Changes `spec`, and writes the file.
    pub fn edit(&self, change: impl FnOnce(&mut Value)) {
        change(&mut self.config.borrow_mut());
        let cluster = json!({"apiVersion": "k0sctl.k0sproject.io/v1beta1", "kind": "Cluster", "spec": *self.config.borrow()});
        let documents: Vec<String> = [&cluster]
            .into_iter()
            .chain(self.manifests.borrow().iter())
            .map(|one| serde_saphyr::to_string(one).unwrap())
            .collect();
        std::fs::write(
            self.path("k0sctl.yaml"),
            documents.join("---\n").replace('$', "$$"),
        )
        .unwrap();
    }

    pub fn set_manifests(&self, manifests: Vec<Value>) {
        *self.manifests.borrow_mut() = manifests;
        self.edit(|_| {});
    }

    /// Runs `action`, and then writes the file as it was.
    pub fn restoring_the_file(&self, action: impl FnOnce()) {
        let before = self.config.borrow().clone();
        action();
        self.edit(|spec| *spec = before);
    }

    pub fn edit_hosts(&self, hosts: impl IntoIterator<Item = usize>, change: impl Fn(&mut Value)) {
        self.edit(|spec| {
            hosts
                .into_iter()
                .for_each(|host| change(&mut spec["hosts"][host - 1]))
        });
    }

    pub fn add_flag(&self, hosts: impl IntoIterator<Item = usize>, flag: &str) {
        self.edit_hosts(hosts, |host| {
            host["installFlags"]
                .as_array_mut()
                .unwrap()
                .push(flag.into())
        });
    }

    pub fn add_file(&self, hosts: impl IntoIterator<Item = usize>, file: Value) {
        self.edit_hosts(hosts, |host| {
            host["files"].as_array_mut().unwrap().push(file.clone())
        });
    }

    pub fn start(&self, args: &[&str]) -> Child {
        self.lab(&["run", &muster_path()])
            .args(args)
            .spawn()
            .unwrap()
    }

    pub fn muster(&self, args: &[&str]) -> Ran {
        Ran::of(self.start(args))
    }

    /// Starts muster, and returns once it has logged `moment`, with the rest of its log.
    pub fn run_until(
        &self,
        args: &[&str],
        moment: &str,
    ) -> (Child, impl Iterator<Item = String> + use<>) {
        let mut run = self.start(&[args, &["--debug"]].concat());
        let mut lines = BufReader::new(run.stderr.take().unwrap())
            .lines()
            .map_while(Result::ok);
        let mut seen = Vec::new();
        let found = lines
            .by_ref()
            .inspect(|line| seen.push(line.clone()))
            .any(|line| line.contains(moment));
        assert!(found, "no `{moment}` in {seen:#?}");
        (run, lines)
    }

    pub fn kill_at(&self, args: &[&str], moment: &str) {
        let (mut run, _rest) = self.run_until(args, moment);
        run.kill().unwrap();
        run.wait().unwrap();
        self.await_free_lock();
    }

    pub fn await_free_lock(&self) {
        let is_free = |host| self.try_on(host, "cat /run/muster/lock").out.is_empty();
        eventually("the lock is free", || (1..=self.size).all(is_free));
    }

    /// Applies, and requires that nothing is left to do.
    #[track_caller]
    pub fn apply(&self) -> Ran {
        let ran = self.muster(&["apply"]).ok();
        self.assert_converged();
        ran
    }

    #[track_caller]
    pub fn create(&self) {
        self.apply();
        self.fetch_kubeconfig();
    }

    pub fn fetch_kubeconfig(&self) {
        let text = self.muster(&["kubeconfig"]).ok().out;
        let config: Value = serde_saphyr::from_str(&text).unwrap();
        let pem = |value: &Value| BASE64_STANDARD.decode(value.as_str().unwrap()).unwrap();
        let user = &config["users"][0]["user"];
        std::fs::write(self.path("kubeconfig"), text).unwrap();
        std::fs::write(
            self.path("ca.pem"),
            pem(&config["clusters"][0]["cluster"]["certificate-authority-data"]),
        )
        .unwrap();
        std::fs::write(
            self.path("admin.pem"),
            [
                pem(&user["client-certificate-data"]),
                pem(&user["client-key-data"]),
            ]
            .concat(),
        )
        .unwrap();
    }

    #[track_caller]
    pub fn assert_converged(&self) {
        self.muster(&["plan", "--detailed-exitcode"]).ok();
    }

    #[track_caller]
    pub fn plan(&self) -> Value {
        serde_json::from_str(&self.muster(&["plan", "-o", "json"]).ok().out).unwrap()
    }

    #[track_caller]
    pub fn await_health(&self) {
        self.muster(&["status", "--wait", "3m"]).ok();
    }

    #[track_caller]
    pub fn kubectl(&self, args: &str) -> String {
        let mut all = vec!["kubectl", "--kubeconfig", "kubeconfig"];
        all.extend(args.split(' '));
        self.run(&all).ok().out.trim().to_owned()
    }

    /// Prints the Nodes, the pods and the latest warnings, since the hosts of a failed test are discarded.
    fn print_cluster(&self) {
        let script = "[ -e kubeconfig ] || exit; export KUBECONFIG=kubeconfig
            timeout 10 kubectl get nodes,pods -A -o wide | head -40
            timeout 10 kubectl events -A --types Warning | tail -15";
        eprintln!("{}", self.run(&["sh", "-c", script]).out);
    }

    pub fn kubectl_apply(&self, object: &Value) {
        let mut kubectl = self
            .lab(&[
                "run",
                "kubectl",
                "--kubeconfig",
                "kubeconfig",
                "apply",
                "-f",
                "-",
            ])
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        kubectl
            .stdin
            .take()
            .unwrap()
            .write_all(object.to_string().as_bytes())
            .unwrap();
        Ran::of(kubectl).ok();
    }

    /// An object, through whichever of the first three hosts answers.
    pub fn get(&self, path: &str) -> Option<Value> {
        (1..=self.size.min(3))
            .find_map(|host| serde_json::from_str(&self.request(host, "GET", path, None)?).ok())
    }

    pub fn node(&self, host: usize) -> Value {
        self.get(&format!("/api/v1/nodes/h{host}"))
            .unwrap_or_default()
    }

    pub fn is_ready(&self, host: usize) -> bool {
        self.node(host)["status"]["conditions"]
            .as_array()
            .is_some_and(|all| {
                all.iter()
                    .any(|one| one["type"] == "Ready" && one["status"] == "True")
            })
    }

    /// A Deployment with a disruption budget, once all its pods are Ready.
    pub fn deploy(&self, replicas: u32, min_available: u32) {
        self.deploy_from(include_str!("../../workload.yaml"), replicas, min_available);
    }

    pub fn deploy_from(&self, workload: &str, replicas: u32, min_available: u32) {
        let workload = workload.replace("replicas: 4", &format!("replicas: {replicas}"));
        std::fs::write(
            self.path("workload.yaml"),
            workload.replace("minAvailable: 3", &format!("minAvailable: {min_available}")),
        )
        .unwrap();
        self.kubectl("apply -f workload.yaml");
        let budget = || {
            self.get("/apis/policy/v1/namespaces/default/poddisruptionbudgets/idle")
                .unwrap_or_default()
        };
        eventually("the workload runs", || {
            budget()["status"]["currentHealthy"] == replicas
                && budget()["status"]["desiredHealthy"] == min_available
        });
    }

    /// The PID of k0s on a host; 0 if it is not running.
    pub fn pid(&self, host: usize) -> String {
        self.on(
            host,
            "systemctl show -p MainPID --value k0scontroller k0sworker | sort -n | tail -1",
        )
    }

    pub fn pids(&self) -> Vec<String> {
        (1..=self.size).map(|host| self.pid(host)).collect()
    }

    /// A NUL-separated file of the k0s process, such as `cmdline` or `environ`.
    pub fn proc(&self, host: usize, file: &str) -> Vec<String> {
        self.try_on(host, &format!("cat /proc/{}/{file}", self.pid(host)))
            .out
            .split_terminator('\0')
            .map(str::to_owned)
            .collect()
    }

    pub fn has_env(&self, host: usize, assignment: &str) -> bool {
        self.proc(host, "environ")
            .iter()
            .any(|entry| entry == assignment)
    }

    /// How often systemd has started k0s on each host.
    pub fn starts(&self) -> Vec<usize> {
        let count =
            "journalctl --sync; journalctl -q -o cat _PID=1 | grep -c '^Started k0s' || true";
        (1..=self.size)
            .map(|host| self.on(host, count).parse().unwrap())
            .collect()
    }

    /// Runs `action`, and returns how often it started k0s on each host.
    pub fn restarts(&self, action: impl FnOnce()) -> Vec<usize> {
        let before = self.starts();
        action();
        self.starts()
            .iter()
            .zip(before)
            .map(|(after, before)| after - before)
            .collect()
    }

    pub fn apply_restarts(&self) -> Vec<usize> {
        self.restarts(|| drop(self.apply()))
    }

    /// The PIDs, and every file that muster could write, with its inode and times.
    pub fn snapshot(&self) -> String {
        let list = "find /etc/k0s /etc/systemd/system /usr/local/bin /var/lib/muster /run/muster /run/lock -printf '%p %i %s %T@ %C@\\n' 2>/dev/null || true";
        format!(
            "{:?}{}",
            self.pids(),
            (1..=self.size)
                .map(|host| self.on(host, list))
                .collect::<String>()
        )
    }

    #[track_caller]
    pub fn assert_tidy(&self) {
        let debris = "find /etc /usr/local/bin /var/lib/k0s /var/lib/muster /run/muster /run/lock -maxdepth 4 \\( -name '.muster-*' -o -name 'muster-undo*' -o -name 'muster-hand-back*' -o -path /var/lib/muster/detached \
            -o -path /var/lib/muster/turn -o -path /run/muster/lock -o -name k0sctl \\) 2>/dev/null || true; systemctl list-timers --no-legend 'muster*' | sed /muster-backup/d";
        for host in 1..=self.size {
            assert_eq!(self.on(host, debris), "", "on h{host}");
        }
        for node in self.get("/api/v1/nodes").unwrap()["items"]
            .as_array()
            .unwrap()
        {
            assert!(
                node["spec"]["unschedulable"].is_null()
                    && !node["spec"].to_string().contains("muster"),
                "{}",
                node["spec"]
            );
            assert!(
                node["metadata"]["annotations"]["muster/baseline"].is_null(),
                "{}",
                node["metadata"]
            );
        }
        for pod in self.get("/api/v1/pods").unwrap()["items"]
            .as_array()
            .unwrap()
        {
            let metadata = &pod["metadata"];
            let is_ours = metadata["annotations"]["muster/detached"].is_string()
                || metadata["labels"]["muster/probe"].is_string();
            assert!(
                !is_ours || metadata["deletionTimestamp"].is_string(),
                "{metadata}"
            );
        }
        let tokens = self
            .get("/api/v1/namespaces/kube-system/secrets?fieldSelector=type%3Dbootstrap.kubernetes.io/token")
            .unwrap();
        // k0s makes one for the kubelet of a controller, which is not muster's to invalidate.
        if !self.config.borrow()["hosts"]
            .to_string()
            .contains("controller+worker")
        {
            assert_eq!(tokens["items"], json!([]));
        }
    }

    /// Runs a script on a controller, in which `etcdctl` calls that controller's member.
    #[track_caller]
    pub fn with_etcd(&self, host: usize, script: &str) -> String {
        let login = "cd /var/lib/k0s/pki; export ETCDCTL_ENDPOINTS=https://127.0.0.1:2379 ETCDCTL_CACERT=etcd/ca.crt \
            ETCDCTL_CERT=apiserver-etcd-client.crt ETCDCTL_KEY=apiserver-etcd-client.key";
        self.on(host, &format!("{login}\n{script}"))
    }

    /// The names of etcd's members, as etcdctl on a controller lists them. One that is listed without a name is
    /// asked for it, because a member that joins etcd 3.6 may be handed a snapshot that lacks the names.
    pub fn members(&self, through: usize) -> Vec<String> {
        let name = |line: &str| {
            let fields: Vec<&str> = line.split(", ").collect();
            let (id, name, peer_url) = (fields[0], fields[2], fields[3]);
            let is_at = |host: &usize| peer_url.contains(&format!("//{}:", address(*host)));
            match (1..=self.size).find(is_at) {
                Some(host) if name.is_empty() => self.with_etcd(
                    host,
                    &format!("etcdctl member list | awk -F', ' '/^{id}/ {{ print $3 }}'"),
                ),
                _ => name.to_owned(),
            }
        };
        let list = self.with_etcd(through, "etcdctl member list");
        let mut names: Vec<String> = list.lines().map(name).collect();
        names.sort();
        names
    }
}
