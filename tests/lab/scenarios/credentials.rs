//! Looking at keys and at what they protect, without muster.

use std::ops::RangeInclusive;

use crate::harness::{Lab, address, eventually};

const PKI: &str = "/var/lib/k0s/pki";

impl Lab {
    /// Makes a Secret whose value is its name.
    pub fn plant(&self, name: &str) {
        self.kubectl(&format!(
            "create secret generic {name} --from-literal=value={name}-value"
        ));
    }

    pub fn has_planted(&self, name: &str) -> bool {
        let template = "go-template={{.data.value|base64decode}}";
        self.kubectl(&format!("get secret {name} -o {template}")) == format!("{name}-value")
    }

    /// Whether a member's database has a planted value anywhere, in a free page too.
    pub fn has_in_plain_text(&self, host: usize, name: &str) -> bool {
        let search = format!("grep -ac {name}-value /var/lib/k0s/etcd/member/snap/db || true");
        self.on(host, &search) != "0"
    }

    /// The names of the keys that the Secrets in etcd are encrypted with, and `k8s` for plain text.
    pub fn keys_in_etcd(&self) -> String {
        let each = "for key in $(etcdctl get /registry/secrets/ --prefix --keys-only); do
            etcdctl get $key --print-value-only | head -c 30 | grep -aoE -m1 '^k8s(:enc:secretbox:v1:key[0-9]+)?'
          done | sed 's/.*://' | sort -u";
        self.with_etcd(1, each)
    }

    /// A file of a controller's `pki`; empty if it has none.
    pub fn pki(&self, host: usize, name: &str) -> String {
        self.try_on(host, &format!("cat {PKI}/{name}")).out
    }

    /// The keys for Secrets that a controller has, in Base64.
    pub fn secret_keys(&self, host: usize) -> Vec<String> {
        let text = self.pki(host, "muster-encryption.yaml");
        let values = text
            .lines()
            .filter_map(|line| line.trim().strip_prefix("\"secret\": "));
        values
            .map(|value| value.trim_matches('"').to_owned())
            .collect()
    }

    /// Keeps the present kubeconfig as `old.pem`, and a service account's token as `old.token`.
    pub fn keep_credentials(&self) {
        std::fs::copy(self.path("admin.pem"), self.path("old.pem")).unwrap();
        let token = self.kubectl("create token default --duration=3h");
        std::fs::write(
            self.path("old.token"),
            format!("Authorization: Bearer {token}"),
        )
        .unwrap();
    }

    /// The status with which each of these controllers answers what `keep_credentials` has kept.
    pub fn answers_to_old_credentials(&self, controllers: RangeInclusive<usize>) -> Vec<String> {
        let ask = |host, credentials| {
            let curl = format!(
                "curl -sm 5 --noproxy * -o /dev/null -w %{{http_code}} --cacert ca.pem {credentials} https://{}:6443/api",
                address(host)
            );
            self.run(&Vec::from_iter(curl.split(' '))).out
        };
        let each = controllers
            .flat_map(|host| ["--cert old.pem", "-H @old.token"].map(|how| ask(host, how)));
        each.collect()
    }

    /// Starts muster, and kills it once `moment` holds.
    pub fn kill_when(&self, args: &[&str], what: &str, mut moment: impl FnMut() -> bool) {
        let log = std::fs::File::create(self.path("killed.log")).unwrap();
        let mut command = self.lab(&["run", &crate::harness::muster_path()]);
        let mut run = command
            .args(args)
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn()
            .unwrap();
        while !moment() {
            let said = || std::fs::read_to_string(self.path("killed.log")).unwrap();
            assert!(
                run.try_wait().unwrap().is_none(),
                "it ended before {what}: {}",
                said()
            );
            std::thread::sleep(std::time::Duration::from_millis(300));
        }
        run.kill().unwrap();
        run.wait().unwrap();
        self.await_free_lock();
    }

    /// Waits until a pod's log can be read through one of these controllers. Without a balancer for
    /// konnectivity, its agents connect to only one.
    pub fn await_logs(&self, controllers: RangeInclusive<usize>, node: usize) {
        let pods = self.get(&format!(
            "/api/v1/pods?fieldSelector=spec.nodeName%3Dh{node},status.phase%3DRunning"
        ));
        let pod = &pods.unwrap()["items"][0]["metadata"];
        let [namespace, name] = ["namespace", "name"].map(|key| pod[key].as_str().unwrap());
        let path = format!("/api/v1/namespaces/{namespace}/pods/{name}/log?tailLines=1");
        eventually("a controller serves logs", || {
            controllers
                .clone()
                .any(|host| self.request(host, "GET", &path, None).is_some())
        });
    }
}
