//! What an edit of each kind of key in k0s.yaml leads to.

use serde_json::{Value, json};

use super::refusals::{check_refusals, set_text};
use super::{Given, Row, check};
use crate::facts::Known;
use crate::facts::objects::Comparison;

use crate::k0s::config;
use crate::plan::{Command, ConfigEdit};

const CONTROLLERS: &[usize] = &[0, 1, 2];
const ALL: &[usize] = &[0, 1, 2, 3, 4];

fn set(given: &mut Given, path: &str, value: impl Into<Value>) {
    config::set(
        given.config(),
        &format!("/{}", path.replace('.', "/")),
        value.into(),
    );
}

#[test]
fn a_worker_is_repointed_when_its_only_controller_leaves_the_old_address() {
    let mut given = Given::built(super::facts::spec(&["controller", "worker"]), |cluster| {
        cluster
    });
    for only_bind in [false, true] {
        given.config()["api"] = json!({"address": "10.0.0.9", "onlyBindToAddress": only_bind});
        let plan = given.plan();
        let restarts = Vec::from_iter(plan.hosts.iter().map(|host| host.action.restarts()));
        assert!(!plan.is_refused(), "{:?}", plan.findings.refusals().lines());
        assert_eq!(restarts, [true, only_bind]);
    }
}

#[test]
fn who_restarts() {
    let rows: &[Row<&[usize]>] = &[
        (
            "a key of the controllers",
            |given| set(given, "scheduler.extraArgs.v", "2"),
            CONTROLLERS,
        ),
        (
            "a manifest's setting",
            |given| set(given, "network.kubeProxy.mode", "ipvs"),
            CONTROLLERS,
        ),
        (
            "a default, written out",
            |given| set(given, "network.serviceCIDR", "10.96.0.0/12"),
            CONTROLLERS,
        ),
        (
            "a default in other words",
            |given| set(given, "api.ca.expiresAfter", "87600h0m0s"),
            CONTROLLERS,
        ),
        (
            "a gate",
            |given| {
                set(
                    given,
                    "featureGates",
                    json!([{"name": "A", "enabled": true}]),
                )
            },
            ALL,
        ),
        (
            "a gate that no kubelet gets",
            |given| {
                set(
                    given,
                    "featureGates",
                    json!([{"name": "A", "components": ["kube-apiserver"]}]),
                )
            },
            CONTROLLERS,
        ),
        (
            "the pause image",
            |given| set(given, "images.pause.version", "4"),
            ALL,
        ),
        (
            "the repository",
            |given| set(given, "images.repository", "r.example.com"),
            ALL,
        ),
        (
            "the pull policy",
            |given| set(given, "images.default_pull_policy", "Never"),
            ALL,
        ),
        (
            "load balancing",
            |given| set(given, "network.nodeLocalLoadBalancing.enabled", true),
            ALL,
        ),
        (
            "the domain",
            |given| set(given, "network.clusterDomain", "example.local"),
            ALL,
        ),
        (
            "dual stack",
            |given| {
                set(
                    given,
                    "network.dualStack",
                    json!({"enabled": true, "IPv6podCIDR": "fd00::/108", "IPv6serviceCIDR": "fd01::/108"}),
                )
            },
            ALL,
        ),
        (
            "konnectivity's port",
            |given| set(given, "konnectivity.agentPort", 8134),
            ALL,
        ),
        (
            "an address that leaves the old one served",
            |given| set(given, "api.address", "10.0.0.2"),
            CONTROLLERS,
        ),
    ];
    check(rows, |plan, expected| {
        let restarted = plan.hosts.iter().filter(|host| host.action.restarts());
        let mut hosts: Vec<usize> = restarted.map(|host| host.id.position()).collect();
        hosts.sort();
        if hosts == *expected && !plan.is_refused() {
            Ok(())
        } else {
            Err(format!("{hosts:?} {:?}", plan.findings.refusals().lines()))
        }
    });
}

#[test]
fn what_cannot_change() {
    check_refusals(&[
        (
            "services",
            |given| set(given, "network.serviceCIDR", "10.1.0.0/16"),
            "fixed-setting",
        ),
        (
            "pods",
            |given| set(given, "network.podCIDR", "10.1.0.0/16"),
            "fixed-setting",
        ),
        (
            "the provider",
            |given| set(given, "network.provider", "calico"),
            "fixed-setting",
        ),
        (
            "the port",
            |given| set(given, "api.port", 6444),
            "fixed-setting",
        ),
        (
            "a key that is taken out",
            |given| {
                (0..3).for_each(|host| {
                    set_text(
                        given,
                        host,
                        "/etc/k0s/k0s.yaml",
                        "spec: {network: {provider: calico}}",
                    );
                    given
                        .facts(host)
                        .process
                        .as_mut()
                        .unwrap()
                        .environment
                        .clear();
                })
            },
            "fixed-setting",
        ),
        (
            "SQLite's file",
            |given| {
                set_text(
                    given,
                    0,
                    "/etc/k0s/k0s.yaml",
                    "spec: {storage: {type: kine}}",
                );
                given.facts(0).has_etcd_data = false;
                set(
                    given,
                    "storage",
                    json!({"type": "kine", "kine": {"dataSource": "sqlite:///ssd/db/state.db?mode=rwc"}}),
                );
            },
            "immutable-setting h0 h1 h2",
        ),
        (
            "an address that only `api.address` put in the certificate",
            |given| {
                set_text(
                    given,
                    0,
                    "/etc/k0s/k0s.yaml",
                    "spec: {api: {address: 203.0.113.1}}",
                )
            },
            "api-address-dropped",
        ),
        (
            "in the dynamic configuration",
            |given| {
                given.command = Command::EditConfig(ConfigEdit {
                    current: json!({}),
                    edited: json!({"spec": {"network": {"podCIDR": "10.1.0.0/16"}}}),
                    comparison: Known::Is(Comparison::Differs),
                })
            },
            "fixed-setting",
        ),
        (
            "workers ahead of their controllers",
            |given| {
                set(given, "images.pause.version", "4");
                given.select(&[3]);
            },
            "stale-profile h3",
        ),
    ]);
}

#[test]
fn chart_values_are_hidden_however_they_end() {
    let mut given = Given::healthy();
    let values = "password: hunter2\nargs:\n- --v=2";
    let chart = json!({"name": "a", "chartname": "r/a", "namespace": "a", "version": "1", "values": values});
    set(&mut given, "extensions.helm.charts", json!([chart]));
    let shown = json!(given.plan().hosts).to_string();
    assert!(
        shown.contains("charts[0].values") && !shown.contains("hunter2"),
        "{shown}"
    );
}
