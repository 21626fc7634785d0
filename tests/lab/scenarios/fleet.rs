//! Looking after a cluster from day to day: commands, journals, the history and access.

use std::io::{BufRead, BufReader};

use serde_json::{Value, json};

use crate::access::{
    a_merged_kubeconfig_serves_the_old_entries_and_an_issued_user,
    an_apply_renews_a_certificate_near_its_end,
};
use crate::harness::{Lab, Ran, eventually, muster_path};
use crate::runner::Suite;

pub fn suite() -> Suite {
    crate::suite!(
        set_up: exec_groups_equal_outputs_and_fails_with_any_host,
        logs_are_merged_and_followed_and_hold_no_secret,
        a_merged_kubeconfig_serves_the_old_entries_and_an_issued_user,
        an_apply_renews_a_certificate_near_its_end,
        a_second_operator_reads_the_history_of_good_failed_and_killed_runs,
        a_worker_that_is_off_for_maintenance_blocks_no_plan,
    )
}

const SECRET: &str = "planted-zq9x";

fn set_up() -> Lab {
    let lab = Lab::cluster("fleet", 1, 2);
    lab.edit_hosts(1..=3, |host| {
        host["environment"] = json!({"PASSWORD": SECRET})
    });
    lab.create();
    lab
}

fn parsed(ran: Ran) -> Value {
    serde_json::from_str(&ran.out).expect(&ran.err)
}

fn exec_groups_equal_outputs_and_fails_with_any_host(lab: &Lab) {
    let script = "[ $(uname -n) != h2 ] || { echo odd >&2; exit 3; }; id -u";
    assert_eq!(
        lab.muster(&["exec", "--", script])
            .fails(&["failed on 1 of 3 hosts"])
            .out,
        "==> h1 (10.77.0.11), h3 (10.77.0.13)\n0\n==> h2 (10.77.0.12): exit status 3\nodd\n"
    );

    lab.kubectl("label node h3 tier=web");
    for hosts in ["tier=web", "worker,!h2"] {
        let arguments = [
            "exec", "--hosts", hosts, "-o", "json", "--", "echo", "$(id);", "*",
        ];
        assert_eq!(
            parsed(lab.muster(&arguments).ok())["hosts"],
            json!([{"host": "10.77.0.13", "node": "h3", "exitStatus": 0, "stdout": "$(id); *\n", "stderr": "", "error": null}])
        );
    }

    lab.muster(&["exec", "--timeout", "3s", "--", "sleep 4321"])
        .fails(&[]);
    assert_eq!(lab.on(2, "pgrep -cf 'sleep 432[1]' || true"), "0");
}

/// Writes a line to the journal, as one of k0s's.
fn log(lab: &Lab, host: usize, text: &str) {
    let fields = format!("MESSAGE={text}\nOBJECT_SYSTEMD_UNIT=k0sworker.service");
    lab.on(
        host,
        &format!("echo '{fields}' | logger --journald; journalctl --sync"),
    );
}

fn logs_are_merged_and_followed_and_hold_no_secret(lab: &Lab) {
    log(lab, 3, &format!("first {SECRET} component=probe"));
    log(
        lab,
        1,
        "second token abc123.0123456789abzq9x component=probe",
    );
    log(lab, 3, "third https://u:zq9x@host.invalid component=probe");
    let expected = [
        "h3 (10.77.0.13) first *** component=probe",
        "h1 (10.77.0.11) second token *** component=probe",
        "h3 (10.77.0.13) third https://***@host.invalid component=probe",
    ];
    let without_time = |line: &str| line.split_once(' ').unwrap().1.to_owned();
    let shown = lab
        .muster(&["logs", "--component", "probe", "--since", "5m"])
        .ok()
        .out;
    assert_eq!(Vec::from_iter(shown.lines().map(without_time)), expected);
    assert_eq!(lab.muster(&["logs", "--since", "2200-01-01"]).ok().out, "");

    let mut following = lab.start(&[
        "logs",
        "--component",
        "probe",
        "--follow",
        "--timeout",
        "1m",
    ]);
    let lines = BufReader::new(following.stdout.take().unwrap()).lines();
    let mut lines = lines.map(|line| without_time(&line.unwrap()));
    assert_eq!(Vec::from_iter(lines.by_ref().take(3)), expected);
    log(lab, 2, "fourth component=probe");
    assert_eq!(
        lines.next().unwrap(),
        "h2 (10.77.0.12) fourth component=probe"
    );
    following.kill().unwrap();
    following.wait().unwrap();

    // The hosts still have the variable that the file has lost.
    lab.restoring_the_file(|| {
        lab.edit_hosts(1..=3, |host| {
            host["environment"] = json!({"NEXT": "next-zq9x"})
        });
        lab.muster(&["logs", "--bundle", "bug.tar.gz"]).ok();
    });
    let unpacked = |member: &str| {
        let pattern = format!("muster-bundle/{member}");
        lab.run(&["tar", "-xOzf", "bug.tar.gz", "--wildcards", &pattern])
            .ok()
            .out
    };
    for (member, words) in [
        ("plan.txt", "NEXT"),
        ("status.txt", "10.77.0.13"),
        ("versions.txt", "v1.34.3"),
        ("hosts/10.77.0.13/journal.txt", "first ***"),
        ("hosts/10.77.0.11/sysinfo.txt", "Name resolution"),
    ] {
        assert!(unpacked(member).contains(words), "{member}");
    }
    let all = unpacked("*");
    assert!(!all.contains("zq9x") && !all.contains("PRIVATE KEY"));
}

fn as_operator(lab: &Lab, name: &str, arguments: &[&str]) -> Ran {
    let home = lab.path(&format!("home-{name}"));
    std::fs::create_dir_all(&home).unwrap();
    let (home, user) = (format!("HOME={home}"), format!("GITHUB_ACTOR={name}"));
    lab.run(&[&["env", &home, &user, &muster_path()], arguments].concat())
}

/// A run's outcome, and then each host's.
fn outcomes(run: &Value) -> Value {
    let hosts = run["hosts"].as_array().unwrap().iter();
    let hosts = hosts.map(|host| json!([host["node"], host["outcome"]]));
    [run["outcome"].clone()].into_iter().chain(hosts).collect()
}

fn a_second_operator_reads_the_history_of_good_failed_and_killed_runs(lab: &Lab) {
    lab.add_file([2], json!({"data": SECRET, "dst": "/etc/example.conf"}));
    let git = "git init -q; echo '*' >.git/info/exclude; git add -f k0sctl.yaml; \
        git -c user.name=a -c user.email=a@example.invalid commit -qm file; git rev-parse HEAD";
    let commit = lab.run(&["sh", "-ec", git]).ok().out;
    as_operator(lab, "first", &["apply"]).ok();

    let pids = lab.pids();
    let failing = "echo another-zq9x >&2; touch /run/ran; exit 7";
    as_operator(
        lab,
        "first",
        &["restart", "--hosts", "worker", "--run", failing],
    )
    .fails(&["h2 (10.77.0.12): run: ", "exit status 7"]);
    assert_eq!(lab.pids(), pids);
    lab.on(3, "test ! -e /run/ran");
    lab.assert_tidy();

    // No step waits for the history, so h3 begins before the record of h2 has arrived.
    let (mut run, _rest) = lab.run_until(
        &["restart", "--hosts", "worker", "--full-drain"],
        "h3 (10.77.0.13): drain",
    );
    let has_h2 = r#"cd /var/lib/muster/history; grep -q '"outcome":"done"' "$(ls | tail -n 1)""#;
    eventually("h2 is on record", || lab.try_on(1, has_h2).code == 0);
    run.kill().unwrap();
    run.wait().unwrap();
    lab.await_free_lock();

    lab.on(1, "systemctl stop k0scontroller");
    let history = parsed(as_operator(lab, "second", &["history", "-n", "3", "-o", "json"]).ok());
    let text = as_operator(lab, "second", &["history"]).ok().out;
    lab.on(1, "systemctl start k0scontroller");
    let runs = history["runs"].as_array().unwrap();
    assert_eq!(
        Value::from_iter(runs.iter().map(outcomes)),
        json!([
            ["succeeded", ["h2", "done"]],
            ["failed", ["h2", "failed"], ["h3", "untouched"]],
            ["killed", ["h2", "done"], ["h3", null]],
        ])
    );
    assert_eq!(
        json!([
            runs[0]["user"],
            runs[0]["command"],
            runs[0]["commit"],
            runs[0]["dirty"]
        ]),
        json!(["first", "muster apply", commit.trim(), false])
    );
    assert!(
        text.contains("/etc/example.conf") && text.contains("exit status 7"),
        "{text}"
    );
    let stored = lab.on(1, "cat /var/lib/muster/history/*");
    assert!(
        !format!("{history}{text}{stored}").contains("zq9x"),
        "{stored}"
    );
    eventually("the API is back", || {
        lab.request(1, "GET", "/readyz", None).is_some()
    });
    lab.apply();
    lab.assert_tidy();
}

fn a_worker_that_is_off_for_maintenance_blocks_no_plan(lab: &Lab) {
    lab.on(2, "touch /run/reboot-required");
    lab.try_on(3, "systemctl poweroff --force");
    eventually("h3 is off", || lab.try_on(3, "true").code != 0);
    lab.muster(&["plan", "--detailed-exitcode"])
        .fails(&["10.77.0.13"]);

    lab.edit_hosts([3], |host| host["maintenance"] = true.into());
    let planned = lab.muster(&["plan", "--detailed-exitcode"]).ok();
    assert!(
        planned.out.contains("10.77.0.13): skipped"),
        "{}",
        planned.out
    );
    assert!(
        planned.out.contains("1 skipped for maintenance"),
        "{}",
        planned.out
    );
    lab.muster(&["apply"]).ok();
    let status = parsed(lab.muster(&["status", "-o", "json"]).ok());
    let hosts = status["hosts"].as_array().unwrap().iter();
    assert_eq!(
        Value::from_iter(hosts.map(|host| json!([host["rebootPending"], host["maintenance"]]))),
        json!([[false, false], [true, false], [null, true]])
    );
}
