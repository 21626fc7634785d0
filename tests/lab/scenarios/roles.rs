//! The other roles and distributions, awkward values, and secrets.

use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

use crate::harness::{Lab, Ran, muster_path};
use crate::watch;

fn awkward_values(count: usize) -> Vec<String> {
    let pieces = r#"([ \t\n\r"'\\%$`;#={}é漢🦀a0\x01]|%H|\$\{HOME\}|\\x20|\$\(id\)|\nExecStartPre=/bin/false\n){1,10}"#;
    let mut runner = TestRunner::new(Config {
        rng_seed: RngSeed::Fixed(7),
        ..Config::default()
    });
    (0..count)
        .map(|_| pieces.new_tree(&mut runner).unwrap().current())
        .collect()
}

#[test]
fn a_single_host_gets_every_value_byte_for_byte() {
    let lab = Lab::boot("single", &["single"]);
    let values = awkward_values(200);
    let environment: Value = values
        .iter()
        .enumerate()
        .map(|(i, value)| (format!("V{i}"), json!(value)))
        .collect();
    // k0s uses this flag only together with --debug.
    let flag = format!("--debugListenOn=x{}x", values[..40].concat());
    lab.edit_hosts([1], |host| host["environment"] = environment.clone());
    lab.add_flag([1], &flag);
    lab.create();
    assert!(lab.is_ready(1));
    assert!(lab.proc(1, "cmdline").contains(&flag));
    let environ = lab.proc(1, "environ");
    values
        .iter()
        .enumerate()
        .for_each(|(i, value)| assert!(environ.contains(&format!("V{i}={value}")), "{value:?}"));

    lab.deploy(1, 1);
    lab.edit(|spec| {
        spec["k0s"]["config"]["spec"]["workerProfiles"][0]["values"]["maxPods"] = 77.into()
    });
    let plan = lab.plan();
    assert!(
        plan["outage"].is_string()
            && plan["hosts"][0]["drain"] == false
            && plan["warnings"].to_string().contains("no other node"),
        "{plan}"
    );
    assert_eq!(lab.apply_restarts(), [1]);
    assert!(
        lab.on(1, "cat /etc/k0s/k0s.yaml")
            .contains("cgroupDriver: cgroupfs")
    );
}

#[test]
fn debian_12_as_a_sudo_user_shows_no_secret() {
    let lab = Lab::boot_on("bookworm", "sudo", &["controller+worker", "worker"]);
    for host in 1..=2 {
        lab.on(host, "echo ops:planted-sudo | chpasswd; echo 'ops ALL=(ALL) ALL' >/etc/sudoers.d/ops; mount -o remount,noexec /tmp");
        lab.on(
            host,
            "echo 'umask 077; echo welcome; echo noise >&2' >/home/ops/.bashrc",
        );
    }
    let hook = |name: &str| json!([format!("echo {name} $(id -un) ${{#TOKEN}} >>hooks")]);
    lab.edit_hosts(1..=2, |host| {
        host["ssh"]["user"] = "ops".into();
        host["environment"] = json!({"TOKEN": "planted-env"});
        host["hooks"] = json!({"connect": {"after": hook("connect")}, "apply": {"before": hook("before"), "after": hook("after")}, "install": {"before": hook("installing"), "after": hook("installed")}});
    });
    lab.edit_hosts([1], |host| {
        (host["noTaints"], host["dataDir"]) = (true.into(), "/var/lib/own".into())
    });
    lab.edit_hosts([2], |host| {
        (host["dataDir"], host["kubeletRootDir"]) =
            ("/var/lib/own".into(), "/var/lib/kubelet".into())
    });
    lab.add_file(
        1..=2,
        json!({"data": "password: planted-inline", "dst": "/etc/example.conf"}),
    );
    lab.edit(|spec| {
        spec["k0s"]["config"]["spec"]["extensions"]["helm"]["repositories"] =
            json!([{"name": "r", "url": "https://charts.invalid", "password": "planted-config"}])
    });
    lab.add_flag([1], "--disable-components=helm");

    let mut output = String::new();
    let mut muster = |args: &[&str]| {
        let ran = Ran::of(
            lab.lab(&["run", &muster_path(), "--trace"])
                .args(args)
                .env("MUSTER_SUDO_PASSWORD", "planted-sudo")
                .spawn()
                .unwrap(),
        );
        output += &format!("{}{}", ran.out, ran.err);
        ran
    };
    let net = &lab.net;
    let look = || {
        Some(
            [1, 2]
                .map(|host| {
                    net.on(
                        host,
                        "ps -eww -o args; cat /etc/k0s/k0stoken 2>/dev/null | sed 's/^/token: /'",
                    )
                })
                .join("\n"),
        )
    };
    let seen = watch::during(look, || {
        drop(muster(&["apply", "--kubeconfig-out", "kubeconfig"]).ok())
    })
    .join("\n");
    assert_eq!(
        lab.kubectl("get nodes --no-headers")
            .matches(" Ready ")
            .count(),
        2
    );
    assert!(
        lab.on(2, "cat /etc/debian_version; runc --version")
            .starts_with("12.")
    );
    assert_eq!(
        lab.on(2, "cat /home/ops/hooks").replace(" ops 11", ""),
        "connect\nbefore\ninstalling\ninstalled\nafter"
    );
    let (tokens, processes): (Vec<&str>, Vec<&str>) =
        seen.lines().partition(|line| line.starts_with("token: "));
    let token = &tokens.iter().max_by_key(|token| token.len()).unwrap()[60..160];
    assert!(
        !processes
            .iter()
            .any(|line| line.contains("planted") || line.contains(token))
    );

    lab.edit(|spec| {
        spec["k0s"]["config"]["spec"]["extensions"]["helm"]["repositories"][0]["password"] =
            "planted-config-2".into()
    });
    lab.edit_hosts([1], |host| {
        host["environment"]["TOKEN"] = "planted-env-2".into()
    });
    ["text", "json", "markdown"]
        .iter()
        .for_each(|format| drop(muster(&["plan", "-o", format, "--out", "saved.json"]).ok()));
    let plan: Value = serde_json::from_str(&muster(&["plan", "-o", "json"]).out).unwrap();
    assert_eq!(plan["hosts"][0]["drain"], true, "{plan:#}");
    assert_eq!(
        lab.restarts(|| drop(muster(&["apply", "-o", "json"]).ok())),
        [1, 0]
    );
    lab.add_flag([2], "--kubelet-extra-args=--max-pods=planted-flag");
    muster(&["apply"]).fails(&["kubelet keeps exiting", "invalid argument"]);
    muster(&["status"]).ok();
    lab.on(
        2,
        "test -e /var/lib/own/kubelet.conf -a -d /var/lib/kubelet/pki",
    );

    output += &lab
        .run(&["sh", "-c", "cat saved.json home/.cache/muster/logs/*"])
        .ok()
        .out;
    assert_eq!(
        output
            .lines()
            .find(|line| line.contains("planted") || line.contains(token)),
        None
    );
    for host in 1..=2 {
        assert_eq!(lab.on(host, "setpriv --reuid nobody --regid nogroup --clear-groups grep -rsl planted /etc /var/lib/muster /run/muster /tmp /var/tmp /home || true"), "");
    }

    // A reset goes by what was installed, and not by what the file says now.
    lab.edit_hosts(1..=2, |host| {
        (host["dataDir"], host["kubeletRootDir"]) = (Value::Null, Value::Null)
    });
    Ran::of(
        lab.lab(&["run", &muster_path(), "reset", "--force"])
            .env("MUSTER_SUDO_PASSWORD", "planted-sudo")
            .spawn()
            .unwrap(),
    )
    .ok();
    (1..=2).for_each(|host| {
        assert_eq!(
            lab.on(
                host,
                "ls -d /var/lib/own /var/lib/kubelet /etc/example.conf 2>/dev/null || true"
            ),
            ""
        )
    });
}
