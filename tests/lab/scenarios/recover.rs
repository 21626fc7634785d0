//! Controllers are lost, under a worker that keeps running.

use std::time::Instant;

use crate::harness::{Lab, address, eventually};
use crate::kube_proxy;
use crate::manual::runbook;
use crate::runner::Suite;
use crate::traffic;

const WORKER: usize = 4;

pub fn suite() -> Suite {
    crate::suite!(
        set_up: a_rebooted_survivor_has_the_last_write_and_the_others_rejoin,
        it_is_killed_three_times_and_then_finishes,
        bare_controllers_come_back_from_a_backup,
        a_site_comes_back_at_new_addresses,
    )
}

fn set_up() -> Lab {
    let lab = Lab::cluster("recover", 3, 1);
    // With this, k0s.yaml and so the backup has each controller's peer address.
    for host in 2..=3 {
        lab.edit_hosts([host], |entry| {
            entry["privateAddress"] = address(host).into()
        });
    }
    kube_proxy::enable(&lab, 1..=3, WORKER);
    lab.create();
    lab.edit_hosts(2..=3, |entry| {
        entry["privateAddress"] = serde_json::Value::Null
    });
    lab.deploy(2, 1);
    lab
}

/// Requires that `recovery` keeps a write from just before it, that no container restarts, and that
/// the worker takes new pods and Services.
fn assert_recovers(lab: &Lab, write: &str, recovery: impl FnOnce()) {
    let before = traffic::processes(lab, WORKER);
    lab.kubectl(&format!("create configmap {write}"));
    recovery();
    lab.fetch_kubeconfig();
    lab.kubectl(&format!("get configmap {write}"));
    traffic::assert_new_pod_runs(lab);
    lab.kubectl("-n kube-public delete pod new --grace-period=1");
    kube_proxy::assert_is_watching(lab, WORKER, write);
    assert_eq!(traffic::processes(lab, WORKER), before);
    assert_eq!(lab.members(3), ["h1", "h2", "h3"]);
    lab.assert_converged();
}

fn switch(lab: &Lab, how: &str, hosts: &[usize]) {
    for host in hosts {
        lab.control(&[how, &host.to_string()]);
    }
}

fn a_rebooted_survivor_has_the_last_write_and_the_others_rejoin(lab: &Lab) {
    assert_recovers(lab, "last", || {
        switch(lab, "off", &[1, 2, 3]);
        switch(lab, "boot", &[3]);
        lab.muster(&["recover", "--force"])
            .fails(&["--lost 10.77.0.11,10.77.0.12"]);
        let (began, net) = (Instant::now(), &lab.net);
        let is_back = || {
            net.request(3, "GET", "/readyz", None)
                .map(|_| began.elapsed())
        };
        let answers = crate::watch::during(is_back, || {
            drop(runbook::follow(lab, "Controllers that are gone for good"))
        });
        println!(
            "the API was back after {:.1?}, and recover ended after {:.1?}",
            answers[0],
            began.elapsed()
        );
        assert_eq!(lab.members(3), ["h3"]);
        assert!(
            lab.on(WORKER, "cat /var/lib/k0s/kubelet.conf")
                .contains(&address(3))
        );
        kube_proxy::assert_is_watching(lab, WORKER, "alone");
        if std::env::var_os("K0S").is_some() {
            assert_eq!(
                lab.kubectl("get etcdmembers -o jsonpath={..metadata.name}"),
                "h3"
            );
        }

        lab.kubectl("create configmap since");
        switch(lab, "boot", &[1, 2]);
        eventually("the old controllers serve", || {
            (1..=2).all(|host| lab.request(host, "GET", "/readyz", None).is_some())
        });
        let status = lab
            .muster(&["status", "--check"])
            .fails(&["[split-brain]", "h1 (10.77.0.11), h2"]);
        runbook::assert_quoted(&status.out, &["the controllers are split"]);
        runbook::follow(lab, "A split brain");
    });
    assert!((1..=3).all(|host| {
        lab.request(
            host,
            "GET",
            "/api/v1/namespaces/default/configmaps/since",
            None,
        )
        .is_some()
    }));
    lab.assert_tidy();
}

/// In the suite's order, both sides then stem from a restore on h3. The two come back one by one, so
/// the first has no quorum to show for itself.
fn it_is_killed_three_times_and_then_finishes(lab: &Lab) {
    let recover = ["recover", "--force", "--lost", "10.77.0.11,10.77.0.12"];
    assert_recovers(lab, "before-the-kills", || {
        switch(lab, "off", &[1, 2]);
        for moment in [
            "fencing: exit status 0",
            "k0s restore: exit status 0",
            "finish the restore",
        ] {
            let (mut run, _rest) = lab.run_until(&recover, moment);
            run.kill().unwrap();
            run.wait().unwrap();
            eventually("the lock is free", || {
                lab.try_on(3, "test ! -e /run/muster/lock").code == 0
            });
        }
        let archives_left = || {
            lab.run(&["ls", "-A", "home/.cache/muster/scratch"])
                .ok()
                .out
        };
        assert_ne!(archives_left(), "");
        lab.muster(&recover).ok();
        assert_eq!(archives_left(), "");
        assert!(lab.muster(&recover).ok().err.contains("nothing to recover"));
        switch(lab, "boot", &[1]);
        lab.muster(&["apply", "--hosts", "!10.77.0.12"]).ok();
        switch(lab, "boot", &[2]);
        lab.apply();
    });
    lab.assert_tidy();
}

fn bare_controllers_come_back_from_a_backup(lab: &Lab) {
    assert_recovers(lab, "backed-up", || {
        lab.muster(&["backup", "-o", "backup.tar.gz"]).ok();
        lab.muster(&["apply", "--restore-from", "backup.tar.gz"])
            .fails(&["[cluster-exists]"]);
        switch(lab, "wipe", &[1, 2, 3]);
        lab.muster(&["apply"]).fails(&["muster restore"]);
        runbook::follow(lab, "No controller has its data");
    });
    lab.assert_tidy();
}

fn a_site_comes_back_at_new_addresses(lab: &Lab) {
    assert_recovers(lab, "before-the-move", || {
        for host in 1..=WORKER {
            let new = address(host + 30);
            lab.control(&["move", &host.to_string(), &new]);
            lab.edit_hosts([host], |entry| {
                entry["ssh"]["address"] = new.as_str().into()
            });
        }
        runbook::follow(lab, "Every host has a new address");
    });
    let addresses = lab.kubectl("get node h4 -o jsonpath={.status.addresses[0].address}");
    assert_eq!(addresses, address(WORKER + 30));
}
