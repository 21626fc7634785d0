//! Warnings of certificates that expire, from those that k0s made for the released cluster.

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

#[test]
fn a_warning_comes_30_days_ahead_and_says_what_renews_the_certificate() {
    check(
        &[
            ("in time", |given| given.has_certificate(1, ADMIN, 30), ""),
            (
                "the administrator's",
                |given| given.has_certificate(1, ADMIN, 29),
                "10.0.0.2: a certificate of k0s's expires in 29 days. `muster restart --hosts 10.0.0.2` renews it",
            ),
            (
                "one that has expired",
                |given| given.has_certificate(1, ADMIN, -1),
                "10.0.0.2: a certificate of k0s's has expired. `muster restart --hosts 10.0.0.2` renews it",
            ),
            (
                "one that this run renews",
                |given| {
                    given.has_certificate(1, ADMIN, 29);
                    given.change([1]);
                },
                "",
            ),
            (
                "the CA, which this run does not renew",
                |given| {
                    given.has_certificate(1, "/var/lib/k0s/pki/etcd/ca.crt", 1);
                    given.change([1]);
                },
                "10.0.0.2: a CA certificate expires in 1 day. A restart renews no CA; follow k0s's procedure, \
                 https://docs.k0sproject.io/stable/troubleshooting/certificate-authorities/",
            ),
            (
                "the kubelet's",
                |given| given.has_certificate(3, KUBELET, 29),
                "10.0.0.4: the kubelet's certificate expires in 29 days. `muster restart --hosts 10.0.0.4` renews it",
            ),
            (
                "an expired one, which this run replaces",
                |given| given.has_certificate(3, KUBELET, -1),
                "",
            ),
        ],
        |plan, expected| {
            let mut warnings = Vec::from_iter(plan.findings.iter().cloned());
            warnings.retain(|finding| finding.code == Code::CertificateExpiring);
            let lines = Findings::from_iter(warnings).lines_by_address();
            if lines.concat() == *expected {
                Ok(())
            } else {
                Err(lines.concat())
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
