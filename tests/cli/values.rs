//! Flags' values and names, held to the rules of k0s, the kubelet and the API.

use crate::mistakes::{CONTROLLER, check, with_worker};

const PINNED: &str = "version: v1.34.3";

fn with_flag(flag: &str, k0s: &str) -> String {
    with_worker(&format!("installFlags: ['{flag}']"), k0s)
}

#[test]
fn a_value_that_its_program_refuses() {
    for (flag, words) in [
        ("--iptables-mode=nftables", "one of auto, legacy, nft"),
        ("--taints=team=a/b:NoSchedule", "refuses the taint `team`"),
        (
            "--taints=a=b:NoSchedule,a=c:NoSchedule",
            "another taint with its key",
        ),
        ("--cri-socket=docker:unix:///run/d.sock", "remote:unix://"),
        ("--logging=kubelet=debug", "takes a whole number"),
        ("--logging=containerd=verbose", "one of debug, error"),
    ] {
        check(&with_flag(flag, PINNED), 1, words);
    }
    let gates = "  hosts: [{role: single, ssh: {address: a}, installFlags: [--feature-gates=NodeSwap=true]}]\n";
    check(
        &format!("{gates}  k0s: {{{PINNED}}}\n"),
        1,
        "go under `featureGates`",
    );
}

#[test]
fn an_argument_that_the_kubelet_refuses() {
    for (argument, words) in [
        ("--maxpods=10", "did you mean `--max-pods`?"),
        (
            "--container-runtime=remote",
            "has no flag `--container-runtime`",
        ),
        ("--max-pods=many", "takes a whole number"),
        ("--fail-swap-on", "takes true or false"),
        ("--sync-frequency=60", "takes a duration"),
        ("--node-ip=eth0", "takes an IP address"),
        (
            "--hostname-override=rack_1",
            "letters, digits, dots and dashes",
        ),
        ("--register-with-taints=gpu", "key=value:Effect"),
        ("--cloud-provider=aws", "one of external"),
        (
            "--kube-reserved=cpu=1,memory=1GB",
            "`memory` in the kubelet's `--kube-reserved`",
        ),
        ("--system-reserved=mem=1Gi", "has no `mem`"),
        (
            "--eviction-hard=memory.available=1Gi",
            "memory.available<500Mi",
        ),
        ("--feature-gates=NodeSwap", "needs a name and a value"),
    ] {
        check(
            &with_flag(&format!("--kubelet-extra-args={argument}"), PINNED),
            1,
            words,
        );
    }
}

#[test]
fn good_values_pass_in_silence() {
    for flag in [
        "--iptables-mode=nft",
        "--taints=example.com/gpu:NoSchedule,example.com/gpu=a:NoExecute",
        "--logging=kubelet=4,containerd=WARN,etcd=anything",
        "--kubelet-extra-args=--max_pods=20 --fail-swap-on=0 --node-ip=10.0.0.1,fd00::1 --cloud-provider=",
        "--kubelet-extra-args=--eviction-hard=memory.available<5%,nodefs.available<1Gi --kube-reserved=cpu=0.5",
        "--kubelet-extra-args=--eviction-hard= --hostname-override=Node-1.example.com -v=2",
    ] {
        check(&with_flag(flag, PINNED), 0, "");
    }
}

#[test]
fn a_kubelet_whose_flags_are_not_all_known_gets_a_warning() {
    let flag = "--kubelet-extra-args=--keep-terminated-pod-volumes=true";
    check(
        &with_flag(flag, "version: v1.30.4"),
        0,
        "warning: the kubelet has no flag",
    );
    let flag = "--kubelet-extra-args=--pod-infra-container-image=pause";
    check(&with_flag(flag, PINNED), 0, "");
    check(&with_flag(flag, "version: v1.35.4"), 1, "has no flag");
}

#[test]
fn names_and_addresses() {
    let long = format!("hostname: {}", "a".repeat(64));
    check(&with_worker(&long, ""), 1, "at most 63");
    check(
        &with_worker("privateInterface: 10.0.0.2", ""),
        1,
        "goes in `privateAddress`",
    );
    for address in ["192.0.2.300", "192.0.2", "192.0.2.010"] {
        let spec = CONTROLLER.replace("192.0.2.1", &format!("'{address}'"));
        check(&spec, 1, "four numbers from 0 to 255");
    }
    let twins =
        with_worker("hostname: Node", "").replace("controller,", "controller, hostname: node,");
    check(&twins, 1, "the hostname node is listed twice");
    for (api, kind, metadata, words) in [
        ("v1", "ConfigMap", "name: My_Map", "only lower-case letters"),
        ("v1", "Service", "name: a.b", "at most 63"),
        (
            "v1",
            "Secret",
            "name: a, namespace: A",
            "a namespace's name",
        ),
        ("example.com/v1", "Thing", "name: a/b", "no `/`"),
        (
            "rbac.authorization.k8s.io/v1",
            "ClusterRole",
            "name: 'System:a_b'",
            "",
        ),
    ] {
        let manifest = format!(
            "{CONTROLLER}---\n{{apiVersion: {api}, kind: {kind}, metadata: {{{metadata}}}}}\n"
        );
        check(&manifest, i32::from(!words.is_empty()), words);
    }
}
