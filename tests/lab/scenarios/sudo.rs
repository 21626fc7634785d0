//! Debian 12 as a user whose sudo wants a password, with a secret planted in every kind of setting.

use serde_json::{Value, json};

use crate::harness::{Lab, Ran, muster_path};
use crate::runner::Suite;
use crate::watch;

pub fn suite() -> Suite {
    crate::suite!(
        set_up: hooks_run_in_order_as_the_user_with_the_environment,
        no_secret_is_on_a_command_line,
        no_secret_is_in_any_output_or_readable_file,
        a_reset_goes_by_the_paths_that_were_installed,
    )
}

fn read(lab: &Lab, name: &str) -> String {
    std::fs::read_to_string(lab.path(name)).unwrap_or_default()
}

/// Adds all that it prints to the file `output`.
fn muster(lab: &Lab, args: &[&str]) -> Ran {
    let mut command = lab.lab(&["run", &muster_path(), "--trace"]);
    let ran = Ran::of(
        command
            .args(args)
            .env("MUSTER_SUDO_PASSWORD", "planted-sudo")
            .spawn()
            .unwrap(),
    );
    std::fs::write(
        lab.path("output"),
        format!("{}{}{}", read(lab, "output"), ran.out, ran.err),
    )
    .unwrap();
    ran
}

fn plant_secrets(lab: &Lab) {
    let hook = |name: &str| json!([format!("echo {name} $(id -un) ${{#TOKEN}} >>hooks")]);
    lab.edit_hosts(1..=2, |host| {
        host["environment"] = json!({"TOKEN": "planted-env"});
        host["hooks"] = json!({"connect": {"after": hook("connect")}, "apply": {"before": hook("before"), "after": hook("after")},
            "install": {"before": hook("installing"), "after": hook("installed")}});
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
}

/// What the hosts' process lists and token files held during the create is in the file `seen`.
fn set_up() -> Lab {
    let lab = Lab::boot_on("bookworm", "sudo", &["controller+worker", "worker"]);
    for host in 1..=2 {
        lab.on(host, "echo ops:planted-sudo | chpasswd; echo 'ops ALL=(ALL) ALL' >/etc/sudoers.d/ops; mount -o remount,noexec /tmp");
        lab.on(
            host,
            "echo 'umask 077; echo welcome; echo noise >&2' >/home/ops/.bashrc",
        );
    }
    lab.edit_hosts(1..=2, |host| {
        (host["ssh"]["user"], host["dataDir"]) = ("ops".into(), "/var/lib/own".into())
    });
    lab.edit_hosts([1], |host| host["noTaints"] = true.into());
    lab.edit_hosts([2], |host| {
        host["kubeletRootDir"] = "/var/lib/kubelet".into()
    });
    plant_secrets(&lab);

    let net = &lab.net;
    let list = "ps -eww -o args; cat /etc/k0s/k0stoken 2>/dev/null | sed 's/^/token: /'";
    let look = || Some([1, 2].map(|host| net.on(host, list)).join("\n"));
    let seen = watch::during(look, || {
        drop(muster(&lab, &["apply", "--kubeconfig-out", "kubeconfig"]).ok())
    });
    std::fs::write(lab.path("seen"), seen.join("\n")).unwrap();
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
    lab
}

/// The first line that holds a planted secret, or part of the join token.
fn leak<'a>(lab: &Lab, mut lines: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let seen = read(lab, "seen");
    let token = &seen
        .lines()
        .filter(|line| line.starts_with("token: "))
        .max_by_key(|line| line.len())
        .unwrap()[60..160];
    lines.find(|line| line.contains("planted") || line.contains(token))
}

fn hooks_run_in_order_as_the_user_with_the_environment(lab: &Lab) {
    assert_eq!(
        lab.on(2, "cat /home/ops/hooks").replace(" ops 11", ""),
        "connect\nbefore\ninstalling\ninstalled\nafter"
    );
}

fn no_secret_is_on_a_command_line(lab: &Lab) {
    assert_eq!(
        leak(
            lab,
            read(lab, "seen")
                .lines()
                .filter(|line| !line.starts_with("token: "))
        ),
        None
    );
}

fn no_secret_is_in_any_output_or_readable_file(lab: &Lab) {
    lab.edit(|spec| {
        spec["k0s"]["config"]["spec"]["extensions"]["helm"]["repositories"][0]["password"] =
            "planted-config-2".into()
    });
    lab.edit_hosts([1], |host| {
        host["environment"]["TOKEN"] = "planted-env-2".into()
    });
    for format in ["text", "markdown"] {
        muster(
            lab,
            &["plan", "--verbose", "-o", format, "--out", "saved.json"],
        )
        .ok();
    }
    let plan: Value = serde_json::from_str(&muster(lab, &["plan", "-o", "json"]).ok().out).unwrap();
    assert_eq!(plan["hosts"][0]["drain"], true, "{plan:#}");
    assert_eq!(
        lab.restarts(|| drop(muster(lab, &["apply", "-o", "json"]).ok())),
        [1, 0]
    );
    lab.add_flag([2], "--kubelet-extra-args=--reserved-memory=planted-flag");
    muster(lab, &["apply"]).fails(&["kubelet keeps exiting", "invalid argument"]);
    muster(lab, &["status"]).ok();

    assert_eq!(
        leak(
            lab,
            lab.run(&[
                "sh",
                "-c",
                "cat output saved.json home/.cache/muster/logs/*"
            ])
            .ok()
            .out
            .lines()
        ),
        None
    );
    let search = "setpriv --reuid nobody --regid nogroup --clear-groups grep -rsl planted /etc /var/lib/muster /run/muster /tmp /var/tmp /home || true";
    assert_eq!([lab.on(1, search), lab.on(2, search)], ["", ""]);
}

fn a_reset_goes_by_the_paths_that_were_installed(lab: &Lab) {
    lab.on(
        2,
        "test -e /var/lib/own/kubelet.conf -a -d /var/lib/kubelet/pki",
    );
    lab.edit_hosts(1..=2, |host| {
        (host["dataDir"], host["kubeletRootDir"]) = (Value::Null, Value::Null)
    });
    muster(lab, &["reset", "--force"]).ok();
    let left = "ls -d /var/lib/own /var/lib/kubelet /etc/example.conf 2>/dev/null || true";
    assert_eq!([lab.on(1, left), lab.on(2, left)], ["", ""]);
}
