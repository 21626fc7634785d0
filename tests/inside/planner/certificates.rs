//! Certificates that expire, from those that k0s made for the released cluster.

use super::{Given, check};
use crate::facts::InstallPaths;
use crate::facts::certificate::Certificate;
use crate::host::answer;
use crate::inside::released;
use crate::plan::{Code, Findings};

const ADMIN: &str = "/var/lib/k0s/pki/admin.crt";
const KUBELET: &str = "kubelet-certificate";

impl Given {
    /// Gives a host one certificate, and sets its clock to so many days before that expires.
    pub fn has_certificate(&mut self, host: usize, path: &str, days: i64) {
        let source = if path == KUBELET {
            "hosts/worker"
        } else {
            "hosts/controller"
        };
        let output = std::fs::read(released::path(source)).unwrap();
        let paths = InstallPaths::of(&self.cluster().hosts[host]);
        let text = answer::facts(&output, &paths).unwrap().texts[path].clone();
        let facts = self.facts(host);
        facts.now = Certificate::all_in(path, &text)[0].until - days * 86_400;
        facts.texts.insert(path.to_owned(), text);
    }
}

const RESTART: &str = "a restart";

#[test]
fn ninety_days_ahead_a_certificate_earns_a_restart_or_else_a_warning() {
    check(
        &[
            ("in time", |given| given.has_certificate(1, ADMIN, 90), ""),
            (
                "the administrator's",
                |given| given.has_certificate(1, ADMIN, 89),
                RESTART,
            ),
            (
                "one that has expired",
                |given| given.has_certificate(1, ADMIN, -1),
                RESTART,
            ),
            (
                "one that a start has left as it was",
                |given| {
                    given.has_certificate(1, ADMIN, 29);
                    given.facts(1).process.as_mut().unwrap().started = given.facts(1).now;
                },
                "10.0.0.2: a certificate of k0s's expires in 29 days. `muster restart --hosts 10.0.0.2` renews it \
                 for as long as `certificatesExpireAfter` says",
            ),
            (
                "the CA, which no restart renews",
                |given| {
                    given.has_certificate(1, "/var/lib/k0s/pki/etcd/ca.crt", 89);
                    given.change([1]);
                },
                "10.0.0.2: a CA certificate expires in 89 days. `muster rotate ca --keep-key` extends it",
            ),
            (
                "one that the kubelet may yet renew",
                |given| given.has_certificate(3, KUBELET, 40),
                "",
            ),
            (
                "one that it should have",
                |given| given.has_certificate(3, KUBELET, 29),
                RESTART,
            ),
            (
                "an expired one",
                |given| given.has_certificate(3, KUBELET, -1),
                RESTART,
            ),
        ],
        |plan, expected| {
            let mut warnings = Vec::from_iter(plan.findings.iter().cloned());
            warnings.retain(|finding| finding.code == Code::CertificateExpiring);
            let mut outcome = Findings::from_iter(warnings).lines_by_address().concat();
            if outcome.is_empty() && plan.hosts.iter().any(|host| host.action.restarts()) {
                outcome += RESTART;
            }
            if outcome == *expected {
                Ok(())
            } else {
                Err(outcome)
            }
        },
    );
}

/// The released controller's certificate is for 10.77.0.11.
#[test]
fn a_controller_restarts_for_an_address_that_its_certificate_lacks() {
    let restarts = |address: &str| {
        let mut given = Given::built(super::facts::spec(&["single"]), |cluster| cluster);
        given.has_certificate(0, "/var/lib/k0s/pki/server.crt", 300);
        given.moves(0, address);
        given.node(0).status.addresses[0].address = address.to_owned();
        given.plan().hosts[0].action.restarts()
    };
    assert_eq!(
        [restarts("10.77.0.11"), restarts("10.77.0.99")],
        [false, true]
    );
}
