//! Clusters that muster did not build.

use serde_json::{Value, json};

use crate::harness::{DISABLED, Lab, NEW, eventually, muster_path};
use crate::runner::Suite;

const UNIT: &str = "[Unit]\nDescription=k0s - Zero Friction Kubernetes\nAfter=network-online.target \n\n[Service]\nExecStart=COMMAND\nRestartSec=120\n\
    Delegate=yes\nKillMode=process\nRestart=always\n\n[Install]\nWantedBy=multi-user.target\n";

fn write(lab: &Lab, host: usize, path: &str, text: &str) {
    let path = lab.dir.join(format!("h{host}/root{path}"));
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, text).unwrap();
}

pub fn suite() -> Suite {
    crate::suite!(
        set_up: the_cluster_is_imported_from_its_controller,
        units_in_every_past_style_are_adopted_without_a_restart,
        a_change_to_an_adopted_host_keeps_other_peoples_variables,
        a_drop_in_that_overrules_the_file_is_named,
    )
}

/// A cluster that was installed by hand, each worker in another past style of `k0s install` or k0sctl.
fn set_up() -> Lab {
    let lab = Lab::cluster("adopt", 1, 3);
    // One host has busybox for all its tools, and one is reached through the ssh program.
    lab.on(
        2,
        "mkdir /opt/bb; busybox --install -s /opt/bb; rm -f /opt/bb/mount /opt/bb/umount",
    );
    lab.on(2, "echo 'SetEnv PATH=/opt/bb:/usr/bin' >/etc/ssh/sshd_config.d/lab.conf; systemctl restart ssh");
    lab.edit_hosts([1], |host| {
        host["openSSH"] = host.as_object_mut().unwrap().remove("ssh").unwrap()
    });
    (1..=4).for_each(|host| {
        drop(
            lab.run(&[
                "install",
                &lab.k0s(NEW),
                &format!("h{host}/root/usr/local/bin/k0s"),
            ])
            .ok(),
        )
    });
    let mut config = lab.config.borrow()["k0s"]["config"].clone();
    config["spec"]["api"] = json!({"address": "10.77.0.11", "sans": ["10.77.0.11", "127.0.0.1"]});
    write(
        &lab,
        1,
        "/etc/k0s/k0s.yaml",
        &format!("# generated-by-k0sctl 2024-01-01T00:00:00Z\n{config}"),
    );
    let command = format!(
        "/usr/local/bin/k0s controller --config=/etc/k0s/k0s.yaml --data-dir=/var/lib/k0s {DISABLED}"
    );
    write(
        &lab,
        1,
        "/etc/systemd/system/k0scontroller.service",
        &UNIT.replace("COMMAND", &command),
    );
    lab.on(1, "systemctl enable -q --now k0scontroller");
    let mut token = String::new();
    eventually("a token can be made", || {
        token = lab
            .try_on(1, "k0s token create --role worker --expiry 1h")
            .out;
        !token.is_empty()
    });

    let styles = [
        (
            r"worker --data-dir=/var/lib/k0s --kubelet-extra-args=--max-pods=50\x20--v=1 --labels=a=1,b=2",
            "Environment=\"B=x\\\"y\"\nEnvironment=\"A=1 2\"\n",
        ),
        (
            r#"worker --kubelet-extra-args=--v=1\x20--hostname-override=h3\x20--max-pods=50\x20--node-ip=10.77.0.13 --labels="b=2,a=1""#,
            "Environment='A=1 2'\nEnvironment='B=x\"y'\n",
        ),
        (
            "\"worker\" \"--labels=a=1,b=2\" \"--kubelet-extra-args=--max-pods=50 --v=1\" --token-file=/etc/k0s/k0stoken\nEnvironment=\"A=1 2\"\n#",
            "Environment=B=x\\\"y\n",
        ),
    ];
    for (host, (arguments, environment)) in (2..).zip(styles) {
        write(
            &lab,
            host,
            "/etc/systemd/system/k0sworker.service",
            &UNIT.replace(
                "COMMAND",
                &format!("/usr/local/bin/k0s {arguments} --token-file=/etc/k0s/k0stoken"),
            ),
        );
        write(
            &lab,
            host,
            "/etc/systemd/system/k0sworker.service.d/env.conf",
            &format!("[Service]\n{environment}"),
        );
        write(
            &lab,
            host,
            "/etc/systemd/system/k0sworker.service.d/theirs.conf",
            "[Service]\nEnvironment=THEIRS=1\n",
        );
        write(&lab, host, "/etc/k0s/k0stoken", &token);
        lab.on(
            host,
            "install -D -m 644 /opt/lab/idle.tar /var/lib/k0s/images/idle.tar; systemctl enable -q --now k0sworker",
        );
    }
    lab.fetch_kubeconfig();
    eventually("the workers are Ready", || {
        (2..=4).all(|host| lab.is_ready(host))
    });
    (2..=4).for_each(|host| {
        write(
            &lab,
            host,
            "/etc/k0s/k0stoken",
            "# overwritten by k0sctl after join\n",
        )
    });
    lab.edit_hosts(2..=4, |host| {
        host["installFlags"] = json!([
            "--labels a=1",
            "--labels b=2",
            "--kubelet-extra-args=\"--max-pods=50 --v=1\""
        ]);
        host["environment"] = json!({"A": "1 2", "B": "x\"y"});
    });
    lab.edit_hosts([3], |host| {
        (host["hostname"], host["privateAddress"]) = ("h3".into(), "10.77.0.13".into())
    });
    lab
}

fn the_cluster_is_imported_from_its_controller(lab: &Lab) {
    let before = lab.snapshot();
    let init = [
        "init",
        "--from-cluster",
        "10.77.0.11",
        "-i",
        &lab.path("key"),
        "--env-out",
        "secrets",
    ];
    let ran = lab.muster(&init).ok();
    assert_eq!((ran.err.as_str(), lab.snapshot()), ("", before));
    let file = ran.out;
    assert!(
        file.contains(r#"B: "${B}""#) && !file.contains("THEIRS"),
        "{file}"
    );
    assert!(
        [
            "hostname: h3",
            "privateAddress:",
            "--max-pods=50",
            "lab.invalid/idle"
        ]
        .iter()
        .all(|text| file.contains(text)),
        "{file}"
    );
    std::fs::write(lab.path("imported.yaml"), file).unwrap();

    let script = format!(
        ". ./secrets; exec {} plan -c imported.yaml -o json",
        muster_path()
    );
    let plan: Value = serde_json::from_str(&lab.run(&["sh", "-c", &script]).ok().out).unwrap();
    let hosts = plan["hosts"].as_array().unwrap();
    assert!(
        hosts.len() == 4 && hosts.iter().all(|host| host["action"] == "write"),
        "{plan:#}"
    );
    lab.muster(&[
        "init",
        "--from-cluster",
        "10.77.0.13",
        "-i",
        &lab.path("key"),
    ])
    .fails(&["it is a worker"]);
}

fn units_in_every_past_style_are_adopted_without_a_restart(lab: &Lab) {
    assert!(
        lab.plan()["hosts"]
            .as_array()
            .unwrap()
            .iter()
            .all(|host| host["action"] == "write"),
        "{:#}",
        lab.plan()
    );
    assert_eq!(lab.apply_restarts(), [0; 4]);
}

fn a_change_to_an_adopted_host_keeps_other_peoples_variables(lab: &Lab) {
    lab.apply();
    lab.edit_hosts([2], |host| host["environment"] = json!({"A": "new"}));
    assert_eq!(
        lab.plan()["hosts"][0]["reasons"],
        json!(["~ env A: *** -> ***", "- env B=***"])
    );
    assert_eq!(lab.apply_restarts(), [0, 1, 0, 0]);
    assert!(lab.has_env(2, "A=new") && lab.has_env(2, "THEIRS=1") && !lab.has_env(2, "B=x\"y"));
}

fn a_drop_in_that_overrules_the_file_is_named(lab: &Lab) {
    write(
        lab,
        2,
        "/etc/systemd/system/k0sworker.service.d/theirs.conf",
        "[Service]\nUnsetEnvironment=A\n",
    );
    lab.on(2, "systemctl daemon-reload");
    lab.muster(&["apply"])
        .fails(&["theirs.conf overrides `A`", "[edit-without-effect]"]);
    write(
        lab,
        2,
        "/etc/systemd/system/k0sworker.service.d/theirs.conf",
        "[Service]\nExecStart=\nExecStart=/usr/local/bin/k0s worker\n",
    );
    lab.on(2, "systemctl daemon-reload");
    lab.muster(&["apply"])
        .fails(&["theirs.conf overrides ExecStart"]);
}
