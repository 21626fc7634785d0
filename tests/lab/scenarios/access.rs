//! Kubeconfigs and certificates, as kubectl and a TLS client see them.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::harness::Lab;

const USUAL: &str = "home/.kube/config";

fn whoami(lab: &Lab, context: &str) -> Value {
    let arguments = [
        "kubectl",
        "--context",
        context,
        "auth",
        "whoami",
        "-o",
        "json",
    ];
    let review: Value = serde_json::from_str(&lab.run(&arguments).ok().out).unwrap();
    review["status"]["userInfo"].clone()
}

pub fn a_merged_kubeconfig_serves_the_old_entries_and_an_issued_user(lab: &Lab) {
    let old = lab.muster(&["kubeconfig", "-n", "old"]).ok().out;
    std::fs::create_dir_all(lab.path("home/.kube")).unwrap();
    std::fs::write(lab.path(USUAL), old.replace('\n', "\r\n")).unwrap();
    let pki = || lab.on(1, "find /var/lib/k0s/pki -printf '%p %T@\\n'");
    let before = pki();

    lab.muster(&["kubeconfig", "--merge"]).ok();
    // `k0s kubeconfig create ca` would write over the CA.
    let issue = "kubeconfig --merge --issue ca --group dev --group on,call --expires 1h";
    let said = lab.muster(&Vec::from_iter(issue.split(' '))).ok().err;
    assert!(said.contains("`muster rotate ca` revokes it"), "{said}");

    let current = lab.run(&["kubectl", "config", "current-context"]).ok().out;
    assert_eq!(current, "old\n");
    for context in ["old", "k0s-cluster"] {
        assert_eq!(whoami(lab, context)["groups"][0], "system:masters");
    }
    let issued = whoami(lab, "ca@k0s-cluster");
    assert_eq!(issued["username"], "ca");
    let mut groups: Vec<String> = serde_json::from_value(issued["groups"].clone()).unwrap();
    groups.sort();
    assert_eq!(
        json!(groups),
        json!(["dev", "on,call", "system:authenticated"])
    );
    lab.run(&["kubectl", "--context", "ca@k0s-cluster", "get", "nodes"])
        .fails(&["Forbidden"]);
    let certificate = "kubectl config view --raw --minify --context ca@k0s-cluster \
        -o 'jsonpath={..client-certificate-data}' | base64 -d";
    assert!((50..=60).contains(&(time_left(lab, certificate).as_secs() / 60)));
    assert_eq!(pki(), before);
    assert!(!lab.kubectl("get csr -o name").contains("muster"));
}

/// Of the certificate that `script` prints.
fn time_left(lab: &Lab, script: &str) -> Duration {
    let script = format!("{script} | openssl x509 -noout -enddate -dateopt iso_8601");
    let said = lab.run(&["sh", "-c", &script]).ok().out;
    let end = humantime::parse_rfc3339_weak(said.trim().trim_start_matches("notAfter="));
    end.unwrap().duration_since(SystemTime::now()).unwrap()
}

pub fn an_apply_renews_a_certificate_near_its_end(lab: &Lab) {
    let days_served = || {
        let served = "openssl s_client -connect 10.77.0.11:6443 </dev/null 2>/dev/null";
        time_left(lab, served).as_secs() / 86_400
    };
    let shorten = |days: u64| {
        let sign = format!("openssl x509 -in server.crt -CA ca.crt -CAkey ca.key -days {days}");
        lab.on(
            1,
            &format!("cd /var/lib/k0s/pki; {sign} >/run/short; cat /run/short >server.crt"),
        );
        crate::harness::eventually("the API server has read it", || days_served() == days - 1);
    };
    shorten(100);
    lab.assert_converged();

    shorten(80);
    assert!(
        lab.muster(&["plan"])
            .ok()
            .out
            .contains("a certificate is near its end")
    );
    let restarts = lab.apply_restarts();
    assert_eq!((restarts[0], restarts.iter().sum()), (1, 1));
    assert!(days_served() > 360);
    assert!(!lab.muster(&["plan"]).ok().out.contains("certificate"));
}
