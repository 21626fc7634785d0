//! Clusters that run with something other than what the file is read to say.

use serde_json::{Value, json};

use super::refusals::{check_refusals, set_text};
use super::unknowns::leave_out_of_the_file;
use super::{Given, facts, id};
use crate::config::Cluster;
use crate::facts::Known;

use crate::k8s::resources::NodeName;
use crate::plan::{Action, Code, Command, Plan, Rebuild};

impl Given {
    /// A controller and a worker, built from the file as `read` makes it.
    fn pair(edit: fn(&mut Value), read: fn(Cluster) -> Cluster) -> Self {
        let mut spec = facts::spec(&["controller", "worker"]);
        edit(&mut spec);
        Self::built(spec, read)
    }
}

fn unchecked(mut cluster: Cluster) -> Cluster {
    cluster.mistakes.clear();
    cluster
}

/// With a variable's quotes, and a key in the file's letter case.
fn misread(mut cluster: Cluster) -> Cluster {
    let variables = &mut cluster.hosts[1].environment;
    variables.insert("NO_PROXY".into(), "\"a,b\"".into());
    cluster.k0s_config.as_mut().unwrap()["spec"]["network"] =
        json!({"kubeproxy": {"mode": "ipvs"}});
    cluster
}

fn actions(plan: &Plan) -> Vec<Action> {
    assert!(!plan.is_refused(), "{:?}", plan.findings.refusals().lines());
    let of = |host| {
        plan.hosts
            .iter()
            .find(|one| one.id == id(host))
            .unwrap()
            .action
    };
    vec![of(0), of(1)]
}

fn warnings(plan: &Plan) -> String {
    plan.findings.warnings().lines().join("\n")
}

#[test]
fn a_corrected_value_restarts_the_hosts_that_run_with_the_wrong_one() {
    let given = Given::pair(
        |spec| {
            spec["hosts"][1]["installFlags"] = json!(["--env NO_PROXY=\"a,b\""]);
            spec["k0s"]["config"]["spec"]["network"] = json!({"kubeproxy": {"mode": "ipvs"}});
        },
        misread,
    );
    let plan = given.plan();
    assert_eq!(actions(&plan), [Action::Restart; 2]);
    let hosts = json!(plan.hosts).to_string();
    assert!(
        hosts.contains("~ env NO_PROXY") && hosts.contains("spec.network.kubeProxy.mode"),
        "{hosts}"
    );
}

#[test]
fn a_mistake_that_runs_is_a_warning_and_a_new_one_is_refused() {
    let mut given = Given::pair(
        |spec| {
            spec["hosts"][1]["installFlags"] = json!(["--profile=by-hand", "--labels=k8s.io/a=b"]);
            spec["k0s"]["config"]["spec"]["network"] =
                json!({"podCIRD": "10.50.0.0/16", "serviceCIDR": "10.0.0.0/24"});
        },
        unchecked,
    );
    let plan = given.plan();
    assert_eq!(actions(&plan), [Action::None; 2]);
    assert_eq!(
        warnings(&plan).matches("runs with this already").count(),
        5,
        "{}",
        warnings(&plan)
    );

    let apply = std::mem::replace(
        &mut given.command,
        Command::Rebuild(Rebuild {
            kept_file: "kept".into(),
            ..Rebuild::default()
        }),
    );
    assert_eq!(actions(&given.plan()), [Action::Install; 2]);
    given.command = apply;
    given.config()["network"]["podCIRD"] = "10.51.0.0/16".into();
    assert!(
        given
            .plan()
            .findings
            .refusals()
            .lines()
            .concat()
            .contains("did you mean `podCIDR`?")
    );

    check_refusals(&[
        (
            "a typo",
            |given| given.config()["api"]["prot"] = 1.into(),
            "mistake",
        ),
        (
            "a label",
            |given| given.entry(3)["installFlags"] = json!(["--labels=k8s.io/a=b"]),
            "mistake",
        ),
        (
            "a profile",
            |given| given.entry(3)["installFlags"] = json!(["--profile=big"]),
            "mistake",
        ),
        (
            "a fixed key in other letter case",
            |given| given.config()["network"]["podcidr"] = "10.50.0.0/16".into(),
            "fixed-setting",
        ),
    ]);
}

#[test]
fn a_dynamic_configuration_that_was_edited_by_hand_is_followed_from_the_next_edit() {
    let mut given = Given::pair(
        |spec| {
            spec["hosts"][0]["installFlags"] = json!(["--enable-dynamic-config"]);
            spec["k0s"]["config"]["spec"]["telemetry"] = json!({"enabled": false});
            spec["k0s"]["config"]["spec"]["images"] = json!({"repository": "stale.example.com"});
        },
        unchecked,
    );
    let text = given.facts(0).texts.get_mut("/etc/k0s/k0s.yaml").unwrap();
    *text = text.replace("isFollowed", "was");
    given.observed.cluster_config =
        Known::Is(json!({"spec": {"images": {"repository": "edited.example.com"}}}));
    let plan = given.plan();
    assert!(!actions(&plan).iter().any(|action| action.restarts()) && plan.objects.is_empty());
    assert!(warnings(&plan).contains("differs from the file in spec.images.repository"));

    given.config()["scheduler"]["extraArgs"]["v"] = "2".into();
    let plan = given.plan();
    assert_eq!(actions(&plan), [Action::Write, Action::Restart]);
    assert_eq!(plan.objects[0].settings.len(), 2);
}

#[test]
fn the_dynamic_configuration_of_a_cluster_that_k0sctl_built_is_left_as_it_is() {
    let mut given = Given::pair(
        |spec| {
            spec["k0s"]["dynamicConfig"] = true.into();
            spec["k0s"]["config"]["spec"]["images"] = json!({"repository": "stale.example.com"});
        },
        unchecked,
    );
    set_text(
        &mut given,
        0,
        "/etc/k0s/k0s.yaml",
        "# generated-by-k0sctl\nspec: {api: {port: 6443}}",
    );
    given.observed.cluster_config =
        Known::Is(json!({"spec": {"images": {"repository": "edited.example.com"}}}));
    let plan = given.plan();
    assert!(plan.objects.is_empty() && !actions(&plan)[1].restarts());
    assert!(plan.findings.has(Code::SettingsDiffer));
}

#[test]
fn the_kubelets_own_logins_are_not_overwritten() {
    check_refusals(&[(
        "a file that muster did not write",
        |given| {
            given.spec["options"]["registries"] = json!({"r": {"username": "a", "password": "b"}});
            let files = &mut given.facts(3).files;
            files.insert(
                "/var/lib/k0s/kubelet/config.json".to_owned(),
                files["/usr/local/bin/k0s"].clone(),
            );
        },
        "bad-upload h3",
    )]);
}

#[test]
fn a_single_host_says_which_settings_its_kubelet_does_not_get() {
    let mut given = Given::healthy();
    let mut node = given.node(3).clone();
    node.status.addresses =
        serde_json::from_value(json!([{"type": "InternalIP", "address": "10.0.0.1"}])).unwrap();
    given.observed.nodes = Known::Is([(NodeName::new("h0"), node)].into());
    leave_out_of_the_file(&mut given, 1);
    given.entry(0)["role"] = "single".into();
    let process = given.facts(0).process.as_mut().unwrap();
    process.argv.push("--single=true".to_owned());
    for (key, value, is_ignored) in [
        ("hostname", "H0", false),
        ("hostname", "other", true),
        ("privateAddress", "10.0.0.1", false),
        ("privateAddress", "10.0.9.9", true),
    ] {
        let mut given = given.clone();
        given.entry(0)[key] = value.into();
        let is_said = given.plan().findings.blocked().has(Code::EditWithoutEffect);
        assert_eq!(is_said, is_ignored, "{key}: {value}");
    }
}
