//! Three controllers and three workers: creating them, and each kind of change and drift.

use serde_json::json;

use crate::harness::{DISABLED, Lab, NEW, address};
use crate::runner::Suite;
use crate::watch;

pub fn suite() -> Suite {
    crate::suite!(
        set_up: a_new_cluster_has_its_members_nodes_and_users,
        nothing_changes_without_an_edit,
        a_second_disable_components_rolls_the_controllers,
        an_env_change_rolls_one_worker,
        a_stale_process_restarts,
        drift_is_put_right,
        labels_and_taints_reach_the_node,
        a_saved_plan_is_held_to,
        one_patch_is_all_it_takes,
    )
}

fn set_up() -> Lab {
    let lab = Lab::cluster("converge", 3, 3);
    lab.add_flag(4..=6, "--kubelet-extra-args=\"--max-pods=50 --v=1\"");
    lab.create();
    lab.deploy(4, 3);
    lab
}

fn a_new_cluster_has_its_members_nodes_and_users(lab: &Lab) {
    assert_eq!(
        lab.kubectl("get nodes --no-headers")
            .matches(" Ready ")
            .count(),
        3
    );
    assert_eq!(lab.members(1), ["h1", "h2", "h3"]);
    assert_eq!(
        lab.on(
            1,
            "getent passwd etcd kube-apiserver kube-scheduler konnectivity-server | wc -l"
        ),
        "4"
    );
    assert_eq!(lab.on(4, "systemctl is-enabled k0sworker"), "enabled");
    lab.assert_tidy();
}

fn nothing_changes_without_an_edit(lab: &Lab) {
    let objects = || {
        lab.kubectl("get nodes,configmaps,secrets,deployments -A -o jsonpath={.items[*]['spec','data','metadata.annotations','metadata.uid']}")
    };
    let before = (lab.snapshot(), objects());
    lab.apply();
    let status = lab.muster(&["status"]).ok().out;
    assert_eq!(
        (
            status.matches(NEW).count(),
            status.matches("leader").count(),
            status.matches("Ready").count()
        ),
        (6, 1, 3),
        "{status}"
    );

    let mut respelt: Vec<String> = DISABLED
        .split(['=', ','])
        .skip(1)
        .map(|name| format!("--disable-components {name}"))
        .collect();
    respelt.reverse();
    respelt.extend(["--debug=false", "--data-dir '/var/lib/k0s/'"].map(str::to_owned));
    lab.edit_hosts(1..=3, |host| host["installFlags"] = json!(respelt));
    lab.edit_hosts(4..=6, |host| {
        host["installFlags"] = json!(["--kubelet-extra-args '--v=1  --max-pods=50'"])
    });
    lab.apply();
    assert_eq!((lab.snapshot(), objects()), before);
}

fn a_second_disable_components_rolls_the_controllers(lab: &Lab) {
    lab.edit_hosts(1..=3, |host| {
        host["installFlags"] = json!([DISABLED, "--disable-components=helm"])
    });
    let fewest = watch::fewest_ready(lab, || assert_eq!(lab.apply_restarts(), [1, 1, 1, 0, 0, 0]));
    assert_eq!(fewest, 2);
    for host in 1..=3 {
        let flag = lab
            .proc(host, "cmdline")
            .into_iter()
            .find(|flag| flag.starts_with("--disable-components="))
            .unwrap();
        assert!(
            flag.contains("helm") && flag.contains("metrics-server"),
            "{flag}"
        );
    }
}

fn an_env_change_rolls_one_worker(lab: &Lab) {
    let pods_on_h5 = || lab.kubectl("get pods --field-selector spec.nodeName=h5 -o name");
    let pods = pods_on_h5();
    assert_ne!(pods, "");
    lab.edit_hosts([5], |host| {
        host["environment"] =
            json!({"HTTPS_PROXY": "http://u:p%40s@proxy.invalid", "NO_PROXY": "*"})
    });
    let fewest = watch::fewest_pods(lab, || assert_eq!(lab.apply_restarts(), [0, 0, 0, 0, 1, 0]));
    assert!(fewest >= 3, "{fewest}");
    assert_eq!(pods_on_h5(), pods);
    assert!(lab.has_env(5, "HTTPS_PROXY=http://u:p%40s@proxy.invalid"));
    let readable = "su ops -c 'systemctl show k0sworker; systemctl cat k0sworker; cat /etc/k0s/* /proc/[0-9]*/environ' 2>&1 || true";
    assert!(!lab.on(5, readable).contains("proxy.invalid"));

    lab.edit_hosts([5], |host| host["environment"] = json!({}));
    assert_eq!(lab.apply_restarts(), [0, 0, 0, 0, 1, 0]);
    assert!(
        !lab.proc(5, "environ")
            .iter()
            .any(|entry| entry.contains("PROXY"))
    );
}

fn a_stale_process_restarts(lab: &Lab) {
    lab.add_flag([5], "--env LATE=1");
    lab.muster(&["render", "--out", "rendered"]).ok();
    lab.run(&[
        "cp",
        "-r",
        &format!("rendered/{}/etc", address(5)),
        "h5/root/",
    ])
    .ok();
    lab.on(
        5,
        "systemctl daemon-reload; grep -q LATE /etc/k0s/k0sworker.env",
    );
    assert_eq!(lab.apply_restarts(), [0, 0, 0, 0, 1, 0]);
    assert!(lab.has_env(5, "LATE=1"));
}

fn drift_is_put_right(lab: &Lab) {
    let unit = "cat /etc/systemd/system/k0sworker.service";
    let original = lab.on(4, unit);
    lab.on(
        4,
        "sed -i 's/^RestartSec=.*/RestartSec=99/' /etc/systemd/system/k0sworker.service",
    );
    lab.on(6, "systemctl stop k0sworker");
    lab.add_file(
        [5],
        json!({"data": "one", "dst": "/etc/example/a b.conf", "perm": "640", "group": "ops"}),
    );
    assert_eq!(lab.apply_restarts(), [0, 0, 0, 0, 1, 1]);
    assert_eq!(lab.on(4, unit), original);
    assert_eq!(
        lab.on(
            5,
            "cd /etc/example; stat -c '%a %G' 'a b.conf'; cat 'a b.conf'"
        ),
        "640 ops\none"
    );

    // A process is taken to have read a file that was written within seconds of its start.
    lab.on(5, "sleep 5; echo two >'/etc/example/a b.conf'");
    lab.on(2, "echo '# a note' >>/etc/k0s/k0s.yaml");
    assert_eq!(lab.apply_restarts(), [0; 6]);
    assert_eq!(lab.on(5, "cat '/etc/example/a b.conf'"), "one");
}

fn labels_and_taints_reach_the_node(lab: &Lab) {
    lab.kubectl("label node h5 theirs=kept");
    lab.edit_hosts([5], |host| {
        host["installFlags"] = json!(["--labels=a=1,b=2", "--taints=t=1:PreferNoSchedule"])
    });
    lab.apply();
    assert_eq!(
        lab.node(5)["spec"]["taints"],
        json!([{"key": "t", "value": "1", "effect": "PreferNoSchedule"}])
    );
    lab.edit_hosts([5], |host| host["installFlags"] = json!(["--labels=a=3"]));
    lab.apply();
    let (labels, taints) = (
        lab.node(5)["metadata"]["labels"].clone(),
        lab.node(5)["spec"]["taints"].clone(),
    );
    assert_eq!(
        json!([labels["a"], labels["b"], labels["theirs"], taints]),
        json!(["3", null, "kept", null])
    );
}

fn a_saved_plan_is_held_to(lab: &Lab) {
    lab.edit_hosts([5], |host| {
        host["environment"] = json!({"SAVED": "planted-value"})
    });
    assert_eq!(
        lab.muster(&["plan", "--detailed-exitcode", "--out", "saved.json"])
            .code,
        2
    );
    assert!(
        !std::fs::read_to_string(lab.path("saved.json"))
            .unwrap()
            .contains("planted-value")
    );
    lab.on(6, "cd /etc/systemd/system; cp -p k0sworker.service /root/; echo '# by hand' >>k0sworker.service");
    let pids = lab.pids();
    let refused = lab
        .muster(&["apply", "--plan", "saved.json"])
        .fails(&["host 10.77.0.16 has changed"]);
    assert!(!refused.err.contains("10.77.0.15") && lab.pids() == pids);

    lab.on(
        6,
        "cp /root/k0sworker.service /etc/systemd/system/; systemctl daemon-reload",
    );
    let events = lab
        .muster(&["apply", "--plan", "saved.json", "--no-redact", "-o", "json"])
        .ok()
        .out;
    let events: Vec<serde_json::Value> = events
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let summary = events.last().unwrap();
    assert_eq!(
        json!([summary["event"], summary["ok"], summary["hosts"][0]["host"]]),
        json!(["summary", true, "10.77.0.15"])
    );
    assert!(lab.has_env(5, "SAVED=planted-value"));
}

fn one_patch_is_all_it_takes(lab: &Lab) {
    let read = || std::fs::read_to_string(lab.path("k0sctl.yaml")).unwrap();
    let before = read();
    let patch = || {
        drop(
            lab.muster(&[
                "patch",
                "--hosts",
                "worker",
                "--add-flag=--debug",
                "--apply",
            ])
            .ok(),
        )
    };
    let fewest = watch::fewest_pods(lab, || assert_eq!(lab.restarts(patch), [0, 0, 0, 1, 1, 1]));
    assert!(
        fewest >= 3
            && (4..=6).all(|host| lab
                .proc(host, "cmdline")
                .contains(&"--debug=true".to_owned()))
    );
    let after = read();
    let (added, rest): (Vec<&str>, Vec<&str>) =
        after.lines().partition(|line| line.trim() == "- --debug");
    assert_eq!((added.len(), rest), (3, before.lines().collect()));
    // An edit of the whole file does not widen the rollout to a host with a change of its own.
    lab.restoring_the_file(|| {
        lab.edit_hosts([4], |host| host["environment"]["PENDING"] = "1".into());
        let edits = [
            "--add-flag=--debug",
            "--set=spec.options.drain.timeout=299s",
        ];
        let patch = [&["patch", "--hosts=10.77.0.15", "--apply"][..], &edits].concat();
        assert_eq!(lab.restarts(|| drop(lab.muster(&patch).ok())), [0; 6]);
    });
    lab.assert_tidy();
}
