//! `spec.groups`, as `render`, `patch` and `validate` show it.

use super::Desk;

const HEAD: &str = "apiVersion: k0sctl.k0sproject.io/v1beta1\nkind: Cluster\nspec:\n";

fn desk(spec: &str) -> Desk {
    let desk = Desk::new();
    desk.write("k0sctl.yaml", &format!("{HEAD}{spec}"));
    desk
}

/// Every file that `render` writes for a config, with its path.
fn rendered(desk: &Desk, config: &str) -> String {
    let paths = desk.ok(&format!("render -c {config} --out out"));
    paths
        .lines()
        .map(|path| format!("{path}\n{}", desk.read(path)))
        .collect()
}

fn site() -> Desk {
    let mut spec = "  # Three pools.
  groups:
    all: {ssh: {user: ops, keyPath: key}, environment: {TOKEN: '${TOKEN:-a b}', RATIO: 1.30}}
    worker:
      installFlags:
        - --kubelet-extra-args=--max-pods=200
    web: {role: worker, hooks: {restart: {before: [x]}}, installFlags: [--labels=pool=web]}
    db: {role: worker, installFlags: [--labels=pool=db, --taints=db=yes:NoSchedule]}
    gpu:
      role: worker
      installFlags:
        - --labels=pool=gpu
      files: [{dst: /etc/gpu, data: x, perm: 0640, deleteStrategy: orphan}]
  options: {rollout: {soak: 1m}}
  hosts:
    - {role: controller, ssh: {address: 192.0.2.100}} # the first
"
    .to_owned();
    for n in 1..=50 {
        let pool = ["web", "db", "gpu"][n % 3];
        spec += &format!("    - {{groups: [{pool}], ssh: {{address: 192.0.2.{n}}}}}\n");
    }
    desk(&spec)
}

#[test]
fn groups_add_up_to_what_one_host_would_say() {
    // The group's settings, the host's own, and the two as one entry.
    let cases = [
        (
            "installFlags: ['--labels a=1,b=1']",
            "installFlags: [--labels=b=2]",
            "installFlags: ['--labels=a=1,b=2']",
        ),
        (
            "installFlags: [--debug, --profile=a]",
            "installFlags: [--debug=false]",
            "installFlags: [--profile=a]",
        ),
        (
            "installFlags: ['--kubelet-extra-args=\"--v=1 --max-pods=9\"']",
            "installFlags: [--kubelet-extra-args=--x=1, --kubelet-extra-args=--v=4]",
            "installFlags: [--kubelet-extra-args=--max-pods=9 --v=4]",
        ),
        (
            "installFlags: ['--taints=a=1:NoSchedule,a=1:NoExecute']",
            "installFlags: ['--taints=a=2:NoSchedule']",
            "installFlags: ['--taints=a=2:NoSchedule,a=1:NoExecute']",
        ),
        (
            "installFlags: [--kubelet-extra-args=--x=1, --kubelet-extra-args=--v=4]",
            "installFlags: [--kubelet-extra-args=--y=1]",
            "installFlags: [--kubelet-extra-args=--v=4 --y=1]",
        ),
        (
            "installFlags: [-l kubelet=3]",
            "installFlags: [-l containerd=debug]",
            "installFlags: ['-l kubelet=3,containerd=debug']",
        ),
        (
            "installFlags: [--data-dir=/a]",
            "dataDir: /b",
            "dataDir: /b",
        ),
        (
            "installFlags: [--debug]",
            "installFlags: ",
            "installFlags: [--debug]",
        ),
        (
            "environment: {A: 1, B: 1, C: 1}",
            "environment: {B: 2, C: }",
            "environment: {A: 1, B: 2, C: ''}",
        ),
        (
            "environment: {A: 1}",
            "installFlags: [--env A=2]",
            "environment: {A: 2}",
        ),
        (
            "files: [{dst: /d/a, data: x}, {dst: /b, data: x}]",
            "files: [{dstDir: /d/, name: a, data: z}]",
            "files: [{dst: /d/a, data: z}, {dst: /b, data: x}]",
        ),
        (
            "uploadBinary: true, k0sBinaryPath: k0sctl.yaml",
            "useExistingK0s: true",
            "useExistingK0s: true",
        ),
        ("openSSH: {user: ops}", "os: debian", "os: debian"),
    ];
    for (group, own, flat) in cases {
        let host =
            |rest: &str| format!("  hosts: [{{role: single, ssh: {{address: a}}, {rest}}}]\n");
        let desk = desk(&format!(
            "  groups: {{g: {{{group}}}}}\n{}",
            host(&format!("groups: [g], {own}"))
        ));
        desk.write("by-hand.yaml", &format!("{HEAD}{}", host(flat)));
        desk.write("printed.yaml", &desk.ok("render --k0sctl"));
        let expected = rendered(&desk, "by-hand.yaml");
        assert_eq!(
            rendered(&desk, "k0sctl.yaml"),
            expected,
            "{group} with {own}"
        );
        assert_eq!(
            rendered(&desk, "printed.yaml"),
            expected,
            "{group} with {own}"
        );
    }
}

#[test]
fn wider_groups_come_first_and_listed_ones_in_their_order() {
    let hook = |name: &str| format!("    {name}: {{hooks: {{apply: {{before: [{name}]}}}}}}\n");
    let names = ["z", "y", "worker", "controller+worker", "controller", "all"];
    let desk = desk(&format!(
        "  groups:\n{}  hosts:\n    - {{role: controller+worker, groups: [z, y], ssh: {{address: a}}, hooks: {{apply: {{before: [own]}}}}}}\n",
        names.map(hook).concat()
    ));
    let flat = desk.ok("render --k0sctl").replace('"', "");
    assert!(
        flat.contains("[all, controller, controller+worker, z, y, own]"),
        "{flat}"
    );
}

#[test]
fn the_flat_file_keeps_comments_and_variables_and_loses_our_keys() {
    let desk = site();
    assert!(desk.read("k0sctl.yaml").lines().count() < 70);
    let (code, flat, warnings) = desk.feed(&["render", "--k0sctl"], "");
    assert_eq!(code, 0, "{warnings}");
    for kept in ["# the first", "${TOKEN:-a b}", "RATIO: 1.30", "perm: 0640"] {
        assert!(flat.contains(kept), "{kept}: {flat}");
    }
    for gone in ["rollout", "deleteStrategy", "restart"] {
        assert!(!flat.contains(gone) && warnings.contains(gone), "{gone}");
    }
    assert!(!flat.contains("groups"));
    desk.write("flat.yaml", &flat);
    assert_eq!(rendered(&desk, "flat.yaml"), rendered(&desk, "k0sctl.yaml"));
}

fn changed_lines(diff: &str) -> Vec<&str> {
    let lines = diff.lines().skip(2);
    lines.filter(|line| line.starts_with(['+', '-'])).collect()
}

#[test]
fn patch_edits_the_group_that_is_selected() {
    let desk = site();
    let diff = desk.ok("patch --hosts worker --add-flag=--debug");
    assert_eq!(changed_lines(&diff), ["+        - --debug"]);
    assert_eq!(
        rendered(&desk, "k0sctl.yaml")
            .matches("--debug=true")
            .count(),
        50
    );

    let diff = desk.ok("patch --hosts 192.0.2.2 --add-flag=--labels=pool=odd");
    assert!(changed_lines(&diff)[1].contains("192.0.2.2}"), "{diff}");
    let line = [
        "patch",
        "--hosts",
        "GPU",
        "--add-flag=--labels=pool=new",
        "--remove-flag=--verbose",
    ];
    let (_, diff, warning) = desk.feed(&line, "");
    assert_eq!(changed_lines(&diff).len(), 2, "{diff}");
    assert!(warning.contains("192.0.2.2: its own entry"), "{warning}");

    let before = desk.read("k0sctl.yaml");
    let refusal = desk.fails("patch --hosts gpu --remove-flag=--debug");
    assert!(refusal.contains("which a group gives"), "{refusal}");
    assert_eq!(desk.read("k0sctl.yaml"), before);
    desk.ok("patch --hosts gpu --remove-flag=--labels");
    assert_eq!(
        rendered(&desk, "k0sctl.yaml").matches("--labels").count(),
        33
    );

    let diff = desk.ok("patch --hosts controller --env A=1");
    assert_eq!(changed_lines(&diff)[0], "+    controller:");
}

#[test]
fn a_mistake_in_groups_names_its_line() {
    let desk = desk(
        "  groups:
    workers: {ssh: {address: x}}
    big pool: {installFlags: [--lables=a]}
    worker: {role: controller, enviroment: {}}
    storage: {}
  hosts:
    - {role: controller, groups: [storge, big pool], ssh: {address: a}}
  k0s: {version: v1.34.3+k0s.0}
",
    );
    let said = desk.fails("validate");
    for words in [
        ":5:5: error: no host is in `workers`; did you mean `worker`?",
        ":5:30: error: `ssh.address` belongs to a host",
        ":6:5: error: a group's name",
        ":6:31: error: ",
        ":7:20: error: `worker` selects hosts by their role",
        "did you mean `environment`?",
        ":10:35: error: `spec.groups` has no `storge`; did you mean `storage`?",
    ] {
        assert!(said.contains(words), "{words}: {said}");
    }
}

#[test]
fn a_secret_in_a_group_without_hosts_is_masked_and_directories_add_up() {
    let desk = desk(
        "  groups:
    worker:
      installFlags: [--env=PASSWORD=planted-secret]
    all: {files: [{src: a/conf.v1, dstDir: /opt}]}
  hosts: [{role: single, localhost: true, files: [{src: b/conf.v1, dstDir: /opt}]}]
",
    );
    desk.write("a/conf.v1/one", "");
    desk.write("b/conf.v1/two", "");
    let diff = desk.ok("patch --set spec.groups.worker.os=x");
    assert!(diff.contains("PASSWORD=***"), "{diff}");
    assert_eq!(desk.ok("render --k0sctl").matches("conf.v1").count(), 2);
}
