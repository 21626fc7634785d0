//! Backups of a controller that encrypts Secrets, with a key that is not in the config.

use serde_json::{Value, json};

use crate::harness::{Lab, eventually};
use crate::manual::runbook;
use crate::runner::Suite;

const KEYS: &str = "/srv/my keys.json";
const FAILURE: &str = "cat /run/muster/backup-failure";

pub fn suite() -> Suite {
    crate::suite!(
        set_up: the_schedule_keeps_the_newest_and_restarts_nothing,
        no_good_backup_is_pruned_for_a_bad_one,
        a_backup_that_is_cut_short_leaves_nothing_in_the_way,
        only_a_whole_archive_with_its_key_is_verified,
        the_archive_has_all_that_a_bare_host_needs,
    )
}

fn keys(secret: &str) -> String {
    let provider = json!({"secretbox": {"keys": [{"name": "a", "secret": format!("{}=", secret.repeat(43))}]}});
    json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration",
        "resources": [{"resources": ["secrets"], "providers": [provider]}]})
    .to_string()
}

fn set_up() -> Lab {
    let lab = Lab::cluster("backups", 1, 0);
    lab.on(
        1,
        &format!("echo '{}' >'{KEYS}'; chmod 640 '{KEYS}'", keys("A")),
    );
    lab.on(
        1,
        "mkdir -p /srv/offsite /var/lib/k0s/images; echo bundle >/var/lib/k0s/images/big.tar",
    );
    // A bare host has no such user yet.
    let policy = "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: None}]\n";
    lab.add_file(
        [1],
        json!({"data": policy, "dst": "/etc/audit.yaml", "user": "kube-apiserver"}),
    );
    let arguments = json!({"encryption-provider-config": KEYS, "audit-policy-file": "/etc/audit.yaml", "audit-log-path": "/tmp/audit.log"});
    lab.edit(|spec| spec["k0s"]["config"]["spec"]["api"]["extraArgs"] = arguments);
    lab.create();
    lab.kubectl("create secret generic precious --from-literal=k=v");
    lab
}

fn schedule(lab: &Lab, backups: Value) {
    lab.edit(|spec| spec["options"]["backups"] = backups);
    assert_eq!(lab.apply_restarts(), [0]);
}

fn scheduled(lab: &Lab) -> Vec<String> {
    let names = lab.on(
        1,
        "cd /var/lib/muster; ls scheduled-*.tar.gz 2>/dev/null || :",
    );
    names.lines().map(str::to_owned).collect()
}

fn the_schedule_keeps_the_newest_and_restarts_nothing(lab: &Lab) {
    schedule(
        lab,
        json!({"every": "2s", "keep": 2, "copy": "cp \"$MUSTER_BACKUP\" /srv/offsite"}),
    );
    eventually("three are copied", || {
        lab.on(1, "ls /srv/offsite").lines().count() >= 3
    });
    let status: Value =
        serde_json::from_str(&lab.muster(&["status", "--check", "-o", "json"]).ok().out).unwrap();
    assert!(
        status["backup"]["ageSeconds"].as_i64().unwrap() < 60,
        "{status}"
    );
    assert_eq!(status["backup"]["predatesCa"], false);

    schedule(lab, Value::Null);
    lab.assert_tidy();
    let (kept, copied) = (scheduled(lab), lab.on(1, "ls /srv/offsite"));
    assert!(
        kept.len() >= 2 && !kept.contains(&copied.lines().next().unwrap().to_owned()),
        "{kept:?}"
    );
    let listing = lab.muster(&["backup", "--list"]).ok().out;
    let first = listing.lines().nth(1).unwrap();
    assert!(
        first.starts_with(kept.last().unwrap()) && first.ends_with("yes"),
        "{listing}"
    );
    let content = lab.on(1, &format!("tar -tzf /var/lib/muster/{}", kept[0]));
    assert!(
        content.contains(KEYS) && !content.contains("big.tar") && !content.contains("audit.log"),
        "{content}"
    );
}

/// Requires that `status` names the fault that `cause` makes, and that the one good backup stays.
#[track_caller]
fn assert_reported(lab: &Lab, cause: &str, words: &str, cure: &str) {
    let run = "systemctl start muster-backup";
    lab.on(
        1,
        &format!("touch -d '2 hours ago' /var/lib/muster/scheduled-*; {cause}"),
    );
    let good = scheduled(lab);
    lab.try_on(1, run).fails(&[]);
    assert_eq!(scheduled(lab), good);
    lab.muster(&["status", "--check"])
        .fails(&["[backup-failing]", words]);
    lab.on(1, &format!("{cure}; {run}; ! {FAILURE}"));
    // Two that are taken within a second have the same name.
    let fresh = lab.on(1, "cd /var/lib/muster; find scheduled-*.tar.gz -mmin -60");
    assert_eq!(scheduled(lab), [fresh]);
}

fn no_good_backup_is_pruned_for_a_bad_one(lab: &Lab) {
    schedule(lab, json!({"every": "1h", "keep": 1}));
    lab.on(
        1,
        "rm -f /var/lib/muster/scheduled-*; systemctl start muster-backup",
    );
    let cutting_tar = r#"printf '#!/bin/sh\n/usr/bin/tar "$@" || exit\n[ "$1 ${2##*/}" != "-czf new.tar.gz" ] || truncate -s -99 "$2"\n' >/usr/local/bin/tar; chmod +x /usr/local/bin/tar"#;
    assert_reported(lab, cutting_tar, "cut short", "rm /usr/local/bin/tar");
    let small_disk = "cp -a /var/lib/muster /tmp/muster; mount -t tmpfs -o size=20m none /var/lib/muster; cp -a /tmp/muster/. /var/lib/muster
        cat /dev/zero >/var/lib/muster/ballast || :";
    assert_reported(lab, small_disk, "has 0 MiB free", "umount /var/lib/muster");
    let other_key = format!("cp -p '{KEYS}' /tmp/keys; echo '{}' >'{KEYS}'", keys("E"));
    assert_reported(
        lab,
        &other_key,
        "wrong encryption key",
        &format!("cp -p /tmp/keys '{KEYS}'"),
    );

    schedule(
        lab,
        json!({"every": "1h", "keep": 1, "copy": "echo no route >&2; exit 7"}),
    );
    lab.try_on(
        1,
        "touch -d '2 hours ago' /var/lib/muster/scheduled-*; systemctl start muster-backup",
    )
    .fails(&[]);
    lab.muster(&["status", "--check"])
        .fails(&["status 7: no route"]);
    schedule(lab, Value::Null);
}

fn a_backup_that_is_cut_short_leaves_nothing_in_the_way(lab: &Lab) {
    schedule(lab, json!({"every": "1h", "copy": "sleep 600"}));
    lab.on(
        1,
        "rm -f /var/lib/muster/scheduled-*; systemctl start --no-block muster-backup",
    );
    eventually("the copy runs", || {
        lab.try_on(1, "pgrep -fx 'sleep 600'").code == 0
    });
    schedule(lab, Value::Null);
    lab.on(1, "test ! -e /var/lib/muster/scheduled.new");

    // A power cut leaves this.
    schedule(lab, json!({"every": "1h"}));
    lab.on(1, "cd /var/lib/muster; rm scheduled-*; mkdir -p scheduled.new/content; systemctl start muster-backup");
    assert_eq!(scheduled(lab).len(), 1);
    schedule(lab, Value::Null);
}

fn only_a_whole_archive_with_its_key_is_verified(lab: &Lab) {
    let traces = || {
        lab.on(1, "pgrep -x etcd; pgrep -x kube-apiserver; ls /var/lib/muster /var/lib/k0s; ip -o address; cat /proc/mounts")
    };
    lab.muster(&["backup", "-o", "good.tar.gz"]).ok();
    let before = traces();
    let said = lab.muster(&["backup", "--verify", "good.tar.gz"]).ok().err;
    assert!(
        said.contains("the copy serves") && !said.contains("with 0 Secrets"),
        "{said}"
    );

    let spoil = format!(
        "head -c 9000 good.tar.gz >cut.tar.gz; mkdir all; cd all; tar -xzf ../good.tar.gz
        echo '{}' >'muster/files{KEYS}'; tar -czf ../wrong.tar.gz *; rm -r muster; tar -czf ../keyless.tar.gz *",
        keys("E")
    );
    lab.run(&["sh", "-ec", &spoil]).ok();
    for (archive, words) in [
        ("cut.tar.gz", "not a whole k0s backup"),
        ("keyless.tar.gz", "the backup lacks /srv/my keys.json"),
        ("wrong.tar.gz", "its encryption key does not fit its data"),
    ] {
        lab.muster(&["backup", "--verify", archive]).fails(&[words]);
    }
    // In the middle of a rotation, some Secrets still have the key that no longer writes.
    let older = json!({"name": "older", "secret": format!("{}=", "E".repeat(43))});
    let both = keys("A").replacen("}]}}", &format!("}},{older}]}}}}"), 1);
    let rotating = format!(
        "cd all; tar -xzf ../good.tar.gz; echo '{both}' >'muster/files{KEYS}'; tar -czf ../rotating.tar.gz *"
    );
    lab.run(&["sh", "-ec", &rotating]).ok();
    for archive in ["wrong.tar.gz", "rotating.tar.gz"] {
        lab.muster(&["restore", "--force", archive])
            .fails(&["could not read the backup's secrets"]);
    }
    assert_eq!(traces(), before);
}

fn the_archive_has_all_that_a_bare_host_needs(lab: &Lab) {
    lab.muster(&["backup", "-o", "whole.tar.gz"]).ok();
    lab.control(&["wipe", "1"]);
    lab.edit(|spec| spec["options"]["backups"] = json!({"every": "1h"}));
    lab.muster(&["apply", "--restore-from", "whole.tar.gz"])
        .ok();
    lab.on(1, "systemctl start muster-backup");
    lab.kubectl("delete secret precious");
    runbook::follow(lab, "A change that has to be undone");
    assert_eq!(
        lab.kubectl("get secret precious -o jsonpath={.data.k}"),
        "dg=="
    );
    lab.assert_converged();

    let reset = lab.muster(&["reset", "--force"]).ok();
    assert_eq!(
        lab.on(
            1,
            "ls /etc/systemd/system /etc/systemd/system/timers.target.wants | grep muster || :"
        ),
        ""
    );
    assert!(
        reset.out.contains("scheduled-") && !scheduled(lab).is_empty(),
        "{}",
        reset.out
    );

    lab.apply();
    let status = lab.muster(&["status"]).out;
    assert!(status.contains("from before the cluster was"), "{status}");
}
