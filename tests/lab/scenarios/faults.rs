//! Bad changes and broken hosts, on three controllers and two workers.

use std::time::Duration;

use serde_json::json;

use crate::harness::{Lab, Ran, address, eventually};
use crate::manual::runbook::*;
use crate::runner::Suite;
use crate::watch;

pub fn suite() -> Suite {
    crate::suite!(
        set_up: refusals_come_before_any_restart,
        a_dead_api_server_is_rolled_back,
        a_bad_kubelet_argument_is_rolled_back,
        an_impossible_budget_stops_the_rollout,
        one_of_two_applies_wins,
        the_lock_is_taken_from_a_run_that_hangs,
        a_host_comes_back_after_a_failed_rollback,
        a_damaged_rollback_record_is_discarded,
        someone_elses_cordon_stays,
        a_full_disk_leaves_files_whole,
        a_controller_that_is_down_protects_the_others,
        a_cold_cluster_comes_back,
    )
}

fn set_up() -> Lab {
    let lab = Lab::cluster("faults", 3, 2);
    lab.create();
    lab.deploy(2, 1);
    lab
}

/// Runs `fault`, and requires that the file as it was then brings the cluster back.
fn recovering(lab: &Lab, fault: impl FnOnce()) {
    lab.restoring_the_file(fault);
    lab.apply();
    lab.assert_tidy();
}

fn refusals_come_before_any_restart(lab: &Lab) {
    recovering(lab, || {
        let (pids, good) = (lab.pids(), lab.config.borrow().clone());
        let refused = |change: &dyn Fn(&mut serde_json::Value), words: &[&str]| {
            lab.edit(change);
            lab.muster(&["apply"]).fails(words);
            lab.edit(|spec| *spec = good.clone());
        };
        refused(
            &|spec| spec["k0s"]["config"]["spec"]["nonsense"] = true.into(),
            &["k0sctl.yaml:", "no key `nonsense`"],
        );
        // Without a version, it is held to the one that runs.
        refused(
            &|spec| {
                spec["k0s"]["version"].take();
                spec["k0s"]["config"]["spec"]["nonsense"] = true.into();
            },
            &["[mistake]", "nonsense"],
        );
        refused(
            &|spec| spec["hosts"][3]["dataDir"] = "/srv/k0s".into(),
            &["data directory", "reset: true"],
        );
        refused(
            &|spec| spec["hosts"][3]["privateAddress"] = "10.77.9.9".into(),
            &["does not have the address 10.77.9.9"],
        );
        refused(
            &|spec| spec["hosts"][3]["role"] = "controller".into(),
            &["the role"],
        );
        // Without a pinned version, only the binary can say that the flag is wrong.
        let unpinned = |spec: &mut serde_json::Value| {
            (spec["k0s"]["version"], spec["hosts"][3]["installFlags"]) =
                (json!(null), json!(["--lables=a=b"]))
        };
        refused(&unpinned, &["this host's k0s has no flag `--lables`"]);
        lab.on(1, "echo elsewhere-1 >/run/lock/k0sctl");
        lab.muster(&["restart"])
            .fails(&["locked by k0sctl (elsewhere-1)"]);
        lab.on(1, "rm /run/lock/k0sctl");
        assert_eq!(lab.pids(), pids);
    });
}

fn a_dead_api_server_is_rolled_back(lab: &Lab) {
    recovering(lab, || {
        lab.edit(|spec| {
            spec["k0s"]["config"]["spec"]["api"]["extraArgs"] = json!({"no-such-flag": "true"})
        });
        let first = (1..=3)
            .find(|host| lab.plan()["hosts"][0]["address"] == address(*host))
            .unwrap();
        let others: Vec<usize> = (1..=3).filter(|host| *host != first).collect();
        let (pids, config) = (lab.pids(), lab.on(first, "cat /etc/k0s/k0s.yaml"));
        let apply = || {
            drop(lab.muster(&["apply"]).fails(&[
                &address(first),
                "kube-apiserver keeps exiting",
                "unknown flag: --no-such-flag",
                "rolled back to its previous files",
            ]))
        };
        let outage = watch::longest_outage(lab, &others, apply);
        assert!(outage < Duration::from_secs(5), "{outage:?}");
        assert!((1..=5).all(|host| (lab.pid(host) == pids[host - 1]) == (host != first)));
        assert_eq!(lab.on(first, "cat /etc/k0s/k0s.yaml"), config);
        assert!(lab.request(first, "GET", "/readyz", None).is_some());
    });
}

fn a_bad_kubelet_argument_is_rolled_back(lab: &Lab) {
    recovering(lab, || {
        lab.add_flag(
            4..=5,
            "--kubelet-extra-args=--feature-gates=NoSuchGate=true",
        );
        lab.edit(|spec| spec["options"]["concurrency"]["workerDisruptionPercent"] = 100.into());
        let apply = || {
            drop(lab.muster(&["apply"]).fails(&[
                &address(4),
                "kubelet keeps exiting",
                "NoSuchGate",
                "docs/runbook.md#a-run-failed",
                "rolled back to its previous files",
            ]))
        };
        assert_eq!(lab.restarts(apply), [0, 0, 0, 2, 0]);
        assert!(lab.is_ready(4) && !lab.proc(4, "cmdline").concat().contains("NoSuchGate"));
        lab.assert_tidy();
    });
}

fn an_impossible_budget_stops_the_rollout(lab: &Lab) {
    recovering(lab, || {
        lab.deploy(2, 2);
        lab.edit(|spec| spec["options"]["drain"] = json!({"strategy": "evict", "timeout": "4s"}));
        let busy = 4 + usize::from(lab.kubectl("get pods -o wide").contains(" h5 "));
        lab.edit_hosts([busy], |host| host["environment"] = json!({"A": "1"}));
        assert!(
            lab.plan()["warnings"]
                .to_string()
                .contains("default/idle allows no eviction")
        );
        let files = || lab.on(busy, "cat /etc/k0s/k0sworker.env");
        let before = (lab.pids(), files());
        lab.muster(&["apply"])
            .fails(&["pod default/idle-", "disruption budget idle"]);
        assert_eq!((lab.pids(), files()), before);
        lab.assert_tidy();
        // A second copy gets past it.
        lab.edit(|spec| spec["options"]["drain"] = json!({"full": true}));
        lab.apply();
        lab.deploy(2, 1);
    });
}

fn one_of_two_applies_wins(lab: &Lab) {
    recovering(lab, || {
        lab.edit_hosts([4], |host| host["environment"] = json!({"A": "1"}));
        let race = || {
            let mut runs = [lab.start(&["apply"]), lab.start(&["apply"])].map(Ran::of);
            runs.sort_by_key(|ran| ran.code);
            let [winner, loser] = runs;
            winner.ok();
            loser.fails(&["locked by", "(pid ", "since 20"]);
        };
        assert_eq!(lab.restarts(race), [0, 0, 0, 1, 0]);
    });
}

fn someone_elses_cordon_stays(lab: &Lab) {
    lab.kubectl("cordon h4");
    lab.kubectl("taint node h4 theirs=1:PreferNoSchedule");
    let said = lab.muster(&["restart", "--hosts", "h4"]).ok().err;
    assert!(
        said.contains("it stays cordoned")
            && !said.contains(": uncordon")
            && !said.contains(": cordon"),
        "{said}"
    );
    let spec = lab.node(4)["spec"].clone();
    assert!(spec["unschedulable"] == true && spec["taints"].to_string().contains("theirs"));
    lab.kubectl("uncordon h4");
    lab.kubectl("taint node h4 theirs-");
}

fn a_full_disk_leaves_files_whole(lab: &Lab) {
    recovering(lab, || {
        lab.on(4, "cp -a /etc/k0s /root/k0s; mount -t tmpfs -o size=2m full /etc/k0s; cp -a /root/k0s/. /etc/k0s");
        let files = || {
            lab.on(4, "cat /etc/k0s/k0sworker.env /etc/systemd/system/k0sworker.service; ls -A /etc/k0s | grep -v filler")
        };
        let before = (lab.pids(), files());
        // A download's size is not known beforehand, so this one fills the disk while it is staged.
        lab.on(1, "mkdir -p /srv/www; head -c 4000000 /dev/zero >/srv/www/big; systemd-run -q busybox httpd -f -p 8080 -h /srv/www");
        lab.add_file(
        [4],
        json!({"src": "http://10.77.0.11:8080/big", "dstDir": "/srv", "sha256": "0".repeat(64)}),
    );
        lab.muster(&["apply"])
            .fails(&["/srv/big would have the SHA-256"]);
        lab.edit_hosts([4], |host| {
            host["files"][1] = json!({"src": "http://10.77.0.11:8080/big", "dstDir": "/etc/k0s"})
        });
        lab.muster(&["apply"])
            .fails(&["No space left", "/etc/k0s/big could not be written"]);
        lab.on(4, "cat /dev/zero >/etc/k0s/filler 2>/dev/null || true");
        lab.muster(&["apply"])
            .fails(&["the disk under /etc/k0s has 0 MiB free"]);
        assert_eq!((lab.pids(), files()), before);
        lab.on(4, "umount -l /etc/k0s");

        for host in 1..=3 {
            lab.on(host, "mount -t tmpfs -o size=64k full /var/lib/muster; cat /dev/zero >/var/lib/muster/filler 2>/dev/null || true");
        }
        let said = lab.muster(&["exec", "--", "true"]).ok().err;
        (1..=3).for_each(|host| drop(lab.on(host, "umount -l /var/lib/muster")));
        assert!(said.contains("no space left on /var/lib/muster"), "{said}");
    });
}

fn a_controller_that_is_down_protects_the_others(lab: &Lab) {
    recovering(lab, || {
        lab.on(3, "systemctl stop k0scontroller ssh");
        eventually("the other two are ready", || {
            (1..=2).all(|host| lab.request(host, "GET", "/readyz", None).is_some())
        });
        lab.add_flag(1..=3, "--disable-components=helm");
        let pids = lab.pids();
        lab.muster(&["apply"]).fails(&[&address(3), "--hosts"]);
        lab.muster(&["apply", "--hosts", "10.77.0.11,h2"])
            .fails(&["a quorum needs 2"]);
        // Reachable, and unable to start.
        lab.on(3, "systemctl start ssh; printf '[Service]\\nExecStartPre=/bin/false\\n' >/etc/systemd/system/k0scontroller.service.d/broken.conf");
        lab.muster(&["apply"])
            .fails(&[&address(3), "it is down, as it was before"]);
        assert_eq!(lab.pids()[..2], pids[..2]);
        lab.on(
            3,
            "rm /etc/systemd/system/k0scontroller.service.d/broken.conf; systemctl daemon-reload",
        );
    });
}
