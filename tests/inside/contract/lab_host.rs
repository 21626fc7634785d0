//! The rig of a lab host, which muster reaches through its real SSH client and scripts.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{OnDisk, Rig};
use crate::digest::Digest;
use crate::host::{self, Machine};

#[allow(dead_code, reason = "the lab's scenarios use the rest of it")]
#[path = "../../lab/scenarios/harness/mod.rs"]
pub mod harness;

pub struct LabHost {
    pub lab: harness::Lab,
    machine: Arc<dyn Machine>,
}

pub fn quote(text: &str) -> String {
    shlex::try_quote(text).unwrap().into_owned()
}

/// The lab's host, over a connection of its own.
pub fn connect(lab: &harness::Lab) -> Arc<dyn Machine> {
    let cluster = crate::config::tests::cluster(&lab.config.borrow());
    host::machines(&cluster.hosts).into_values().next().unwrap()
}

impl LabHost {
    pub fn boot(case: &str) -> Self {
        let lab = harness::Lab::cluster(&format!("op-{}", &Digest::of(case).short()[..6]), 1, 0);
        // This process is outside the lab's network, so a relay inside it makes the connection. The
        // relay must not be one of the host's processes, or it could keep the host from rebooting.
        let name = lab.dir.file_name().unwrap().display();
        let proxy = format!(
            "env LAB={name} {} run {} nc %h %p",
            harness::LAB,
            lab.path("h1/root/usr/bin/busybox")
        );
        let host_key = std::fs::read_to_string(lab.path("hostkey1.pub")).unwrap();
        lab.edit_hosts([1], |host| {
            (host["ssh"]["options"], host["ssh"]["hostKey"]) =
                (json!({"ProxyCommand": proxy}), json!(host_key))
        });
        Self {
            machine: connect(&lab),
            lab,
        }
    }

    pub fn sh(&self, script: &str) -> String {
        self.lab.on(1, script)
    }
}

impl Rig for LabHost {
    fn machine(&self) -> Arc<dyn Machine> {
        self.machine.clone()
    }

    fn write(&self, path: &str, text: &str, mode: u32) {
        self.sh(&format!(
            "p={}; mkdir -p \"${{p%/*}}\"; printf %s {} >\"$p\"; chmod {mode:o} \"$p\"",
            quote(path),
            quote(text)
        ));
    }

    fn file(&self, path: &str) -> OnDisk {
        let ran = self
            .lab
            .try_on(1, &format!("stat -c '%a %U' {0}; cat {0}", quote(path)));
        let (access, text) = ran.out.split_once('\n').filter(|_| ran.code == 0)?;
        let (mode, owner) = access.split_once(' ').unwrap();
        Some((
            text.to_owned(),
            u32::from_str_radix(mode, 8).unwrap(),
            owner.to_owned(),
        ))
    }

    fn pin(&self, path: &str, pinned: bool) {
        let path = quote(path);
        self.sh(&if pinned {
            format!("mount --bind {path} {path}")
        } else {
            format!("umount {path}")
        });
    }

    fn has_hidden_files(&self) -> bool {
        !self
            .sh("find /etc /srv /usr/local/bin /var/lib -name '.muster-*'")
            .is_empty()
    }

    fn process(&self) -> Option<String> {
        let id = self.sh("for unit in k0scontroller k0sworker; do ! systemctl is-active -q $unit || systemctl show -p InvocationID $unit; done");
        (!id.is_empty()).then_some(id)
    }

    fn is_sleeping(&self) -> bool {
        self.lab.try_on(1, "pgrep -f '^sleep 432[1]'").code == 0
    }

    fn valid_tokens(&self) -> usize {
        let list =
            "kubectl --kubeconfig /var/lib/k0s/pki/admin.conf -n kube-system get secrets -o name";
        self.sh(list).matches("bootstrap-token").count()
    }

    fn serve(&self, name: &str, text: &str) -> String {
        self.write(&format!("/srv/www/{name}"), text, 0o644);
        self.sh("pgrep -x busybox -a | grep -q httpd || { systemd-run -q busybox httpd -f -p 8080 -h /srv/www; sleep 0.5; }");
        format!("http://127.0.0.1:8080/{name}")
    }

    fn spec(&self) -> Value {
        self.lab.config.borrow().clone()
    }
}
