//! Values that look right, and that k0s or a host would take for something else.

use super::Desk;
use super::mistakes::{CONTROLLER, HEAD, check, with_worker};

const VERSION: &str = "version: v1.34.3";

#[test]
fn a_hosts_value_is_right_or_is_an_error() {
    for (wrong, words, right) in [
        (
            "installFlags: [--data-dir=/srv/k0s --debug]",
            "`--debug` would be part",
            "installFlags: ['--kubelet-extra-args=--v=2 --max-pods=9']",
        ),
        (
            "installFlags: [--cri-socket=/run/crio.sock]",
            "remote:",
            "installFlags: ['--cri-socket=remote:/run/crio.sock']",
        ),
        (
            "files: [{data: x, dst: /x, perm: 400}]",
            "a mode is octal",
            "files: [{data: x, dst: /x, perm: 420}, {data: x, dst: /y, perm: 493}]",
        ),
        (
            "files: [{data: x, dst: /etc/app/}]",
            "`dstDir`",
            "files: [{data: x, dstDir: /etc/app/, name: x}]",
        ),
        (
            "hostname: web_1",
            "`hostname` holds at most",
            "hostname: Web-1.example",
        ),
        (
            "dataDir: '${A:-${B}/cache}'",
            "nested",
            "dataDir: '${A:-/srv/cache}'",
        ),
        (
            "hooks: {apply: {befor: [x]}}",
            "did you mean `apply.before`",
            "hooks: {apply: {before: [x]}}",
        ),
    ] {
        check(&with_worker(wrong, VERSION), 1, words);
        check(&with_worker(right, VERSION), 0, "");
    }
    let same = "  - {role: controller, privateAddress: 10.0.0.9, ssh: {address: 192.0.2.N}}\n";
    let hosts = ["2", "3"].map(|last| same.replace('N', last)).concat();
    check(
        &format!("{CONTROLLER}{hosts}"),
        1,
        "the private address 10.0.0.9",
    );
    check(
        &with_worker("os: x", "version: v1.34.3-k0s.0"),
        1,
        "not a k0s version",
    );
}

#[test]
fn a_setting_that_cannot_work_on_these_hosts_is_an_error() {
    let three = ["1", "2", "3"]
        .map(|last| format!("  - {{role: controller, ssh: {{address: 192.0.2.{last}}}}}\n"))
        .concat();
    let single = "  - {role: single, ssh: {address: 192.0.2.1}}\n";
    let unicast = "network: {controlPlaneLoadBalancing: {enabled: true, keepalived: {vrrpInstances: \
        [{virtualIPs: [192.0.2.9/24], authPass: a, unicastSourceIP: 192.0.2.1, unicastPeers: [192.0.2.2]}]}}}";
    for (hosts, settings, words) in [
        (
            &*three,
            "storage: {type: kine}",
            "SQLite serves one controller",
        ),
        (
            &three,
            "api: {address: 192.0.2.1, onlyBindToAddress: true}",
            "each gets its own",
        ),
        (&three, unicast, "each gets its own"),
        (
            single,
            "network: {nodeLocalLoadBalancing: {enabled: true}}",
            "on a `single` host",
        ),
    ] {
        let k0s = format!("  k0s: {{{VERSION}, config: {{spec: {{{settings}}}}}}}\n");
        check(&format!("  hosts:\n{hosts}{k0s}"), 1, words);
        check(&format!("{CONTROLLER}{k0s}"), 0, "");
    }
}

#[test]
fn a_hosts_own_keys_of_k0s_yaml_are_checked() {
    let controller = |own: &str, k0s: &str| {
        format!(
            "  hosts:\n  - {{role: controller, ssh: {{address: 192.0.2.1}}, k0sConfig: {{spec: {{{own}}}}}}}\n  k0s: {{{VERSION}, {k0s}}}\n"
        )
    };
    let (given, dynamic) = (
        "config: {spec: {}}",
        "config: {spec: {}}, dynamicConfig: true",
    );
    for (own, k0s, words) in [
        (
            "api: {sans: [a.example.com]}, scheduler: {extraArgs: {v: '2'}}",
            given,
            "",
        ),
        (
            "network: {podCIDR: 10.9.0.0/16}",
            given,
            "5:80: error: `spec.network.podCIDR` is not a setting of one controller",
        ),
        (
            "scheduler: {extraArgs: {v: '2'}}",
            dynamic,
            "`spec.scheduler` is not a setting of one controller",
        ),
        ("api: {address: 'not an address'}", given, "<stdin>:5:"),
        ("api: {sans: [a.example.com]}", "", "which the file lacks"),
    ] {
        check(&controller(own, k0s), i32::from(!words.is_empty()), words);
    }
    let on_worker = with_worker("k0sConfig: {spec: {api: {}}}", given);
    check(&on_worker, 1, "a worker reads no k0s.yaml");
}

#[test]
fn a_k0s_yaml_of_the_older_kind_is_read_and_a_mistyped_one_is_an_error() {
    let desk = Desk::new();
    let write = |head: &str| {
        let document = format!("{head}\nspec: {{network: {{provider: calico}}}}\n");
        desk.write(
            "k0sctl.yaml",
            &format!("{HEAD}{CONTROLLER}  k0s: {{{VERSION}}}\n---\n{document}"),
        );
    };
    write("apiVersion: k0s.k0sproject.io/v1beta1\nkind: Cluster");
    desk.ok("render --out r");
    assert!(desk.read("r/192.0.2.1/etc/k0s/k0s.yaml").contains("calico"));
    for head in [
        "apiVersion: k0s.k0sprojects.io/v1beta1\nkind: ClusterConfig",
        "apiVersion: k0s.k0sproject.io/v1beta1\nkind: ClusterConfg",
    ] {
        write(head);
        assert!(
            desk.fails("validate")
                .contains("expected `apiVersion: k0s.k0sproject.io/v1beta1`")
        );
    }
}

#[test]
fn with_no_version_only_an_overlap_is_left_to_the_plan() {
    let config = |network: &str| {
        format!("{CONTROLLER}  k0s: {{config: {{spec: {{network: {{{network}}}}}}}}}\n")
    };
    check(
        &config("podCIDR: 10.96.0.0/16"),
        0,
        "warning: `podCIDR` 10.96.0.0/16 overlaps",
    );
    check(&config("provider: typo"), 1, "error: ");
}

#[test]
fn a_line_of_a_text_is_no_comment() {
    let file = "files:\n    - dst: /x\n      data: |\n        #a$UNSET\n";
    let host =
        format!("{CONTROLLER}  - role: worker\n    ssh: {{address: 192.0.2.2}}\n    # $UNSET\n");
    check(&host, 0, "");
    check(&format!("{host}    {file}"), 0, "`$UNSET` is not set");
}
