//! What is stored and printed in format version 1, as in `tests/released`, still means the same.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::sim::{Sim, block_on};
use super::testing::status;
use crate::config::source::SourceText;
use crate::config::{self, Cluster, LoadContext};
use crate::facts::kept::KeptObjects;
use crate::facts::objects::{Comparison, ObjectFacts};
use crate::facts::{
    ControlPlane, ControllerHealth, InstallPaths, Known, LocalFacts, Observed, Workloads,
};
use crate::host::answer;
use crate::k8s::marks;
use crate::k8s::objects::ObjectId;
use crate::k8s::resources::Node;
use crate::observe::local;
use crate::plan::saved::Saved;
use crate::plan::{
    self, Action, Apply, Command, Consents, Inputs, Plan, Recovery, Request, RoundsDone, Step,
};
use crate::render::ledger::Ledger;

pub fn path(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR"))
        .join("tests/released")
        .join(name)
}

pub fn text(name: &str) -> String {
    std::fs::read_to_string(path(name)).unwrap()
}

pub fn value(name: &str) -> Value {
    serde_json::from_str(&text(name)).unwrap()
}

pub fn cluster(round: &str) -> Cluster {
    let variable = |name: &str| (name == "ROUND").then(|| round.to_owned());
    let sources = [SourceText::read(&path("k0sctl.yaml")).unwrap()];
    config::load(
        &sources,
        &LoadContext {
            variable: &variable,
            version: None,
        },
    )
    .ok()
    .unwrap()
    .cluster
}

/// The released cluster, with `web` and `nodes` as they were at rest or during the open restart.
fn observed(cluster: &Cluster, web: &str, nodes: &str) -> Observed {
    let facts = cluster
        .hosts
        .iter()
        .zip(["controller", web, "worker"])
        .map(|(host, name)| {
            let output = std::fs::read(path(&format!("hosts/{name}"))).unwrap();
            (
                host.id,
                Known::Is(answer::facts(&output, &InstallPaths::of(host)).unwrap()),
            )
        });
    let nodes: Vec<Node> = serde_json::from_value(value(nodes)["items"].clone()).unwrap();
    let id = ObjectId::of(&value("api/kept.json"));
    let ready = ControllerHealth {
        api_ready: true,
        in_quorum: true,
        leader: true,
        ..Default::default()
    };
    Observed {
        past_rollouts: Known::Absent,
        deprecated_apis: Default::default(),
        autopilot: Known::Absent,
        corefile: Known::Absent,
        detached: Known::Absent,
        stale_side: Vec::new(),
        vitals: Known::Absent,
        symptoms: Default::default(),
        reaches_api: Default::default(),
        host_texts: Default::default(),
        survivors: Default::default(),
        preflight: Default::default(),
        hosts: facts.collect(),
        selected: cluster.hosts.iter().map(|host| host.id).collect(),
        local: LocalFacts {
            files: local::describe_all(local::paths(cluster)).unwrap(),
            ..LocalFacts::default()
        },
        control_plane: ControlPlane {
            health: [(cluster.hosts[0].id, ready)].into(),
            members: None,
        },
        nodes: Known::Is(nodes.into_iter().map(|node| (node.name(), node)).collect()),
        objects: ObjectFacts {
            manifests: vec![(id.clone(), Known::Is(Comparison::Same))],
            inventory: Known::Is([(id, Default::default())].into()),
            ..ObjectFacts::absent(&[])
        },
        config_failure: Known::Absent,
        charts: Known::Absent,
        cluster_config: Known::Absent,
        workloads: Known::Is(Workloads::default()),
    }
}

pub fn at_rest(cluster: &Cluster) -> Observed {
    observed(cluster, "web-1", "api/nodes.json")
}

fn plan(cluster: &Cluster, observed: &Observed) -> Plan {
    let request = Request::on_all_hosts(Command::Apply(Apply::default()));
    let plan = plan::make(
        &request,
        Inputs::new(cluster, observed, &RoundsDone::default(), &Consents::new()),
    );
    assert_eq!(plan.findings.refusals().lines(), [""; 0]);
    plan
}

#[test]
fn its_cluster_needs_no_restart_and_no_write() {
    let cluster = cluster("1");
    let plan = plan(&cluster, &at_rest(&cluster));
    assert!(
        plan.phases.is_empty() && !plan.has_changes(),
        "{:#}",
        json!(plan)
    );
}

#[test]
fn its_state_json_lists_what_may_be_deleted() {
    let cluster = cluster("1");
    let ledger = Ledger::read(at_rest(&cluster).facts(cluster.hosts[1].id).unwrap()).unwrap();
    let listed: Vec<_> = ledger
        .files
        .iter()
        .map(|(path, entry)| (path.as_str(), entry.orphan, entry.replaced))
        .collect();
    let expected = [
        ("/etc/example/kept", true, false),
        ("/etc/example/notes.txt", false, false),
        ("/etc/motd", false, true),
        ("/var/lib/k0s/images/idle.tar", false, false),
    ];
    assert_eq!(listed, expected);
}

#[test]
fn its_saved_plan_applies_and_notices_a_change() {
    let saved = Saved::parse(&text("saved-plan.json")).unwrap();
    assert!(!saved.invocation.leaves_pods, "it shows full drains");
    for (round, moved) in [("2", &[][..]), ("3", &["the config has changed"])] {
        let cluster = cluster(round);
        let observed = at_rest(&cluster);
        assert_eq!(
            saved.moved(&cluster, &observed, &plan(&cluster, &observed)),
            moved
        );
    }
}

#[test]
fn its_open_restart_is_recovered_first() {
    let cluster = cluster("3");
    let plan = plan(
        &cluster,
        &observed(
            &cluster,
            "web-1-open-restart",
            "api/nodes-open-restart.json",
        ),
    );
    let steps: Vec<&Step> = plan.tasks().flat_map(|task| &task.steps).collect();
    let [
        Step::Recover {
            transaction,
            recovery: Recovery::KeepIfHealthy { .. },
        },
    ] = steps[..]
    else {
        panic!("{:#}", json!(plan))
    };
    assert_eq!(
        text("open-restart/var/lib/muster/turn/id"),
        format!("1 {}\n", transaction.id)
    );
    assert!(plan.hosts.iter().all(|host| host.action != Action::Restart));
}

#[test]
fn its_marks_on_nodes_are_lifted_and_its_labels_are_known_as_ours() {
    let mut nodes: Vec<Node> =
        serde_json::from_value(value("api/nodes-open-restart.json")["items"].clone()).unwrap();
    assert!(nodes.iter().all(marks::is_marked) && nodes[1].spec.unschedulable);
    for node in &mut nodes {
        *node = marks::unmarked(node);
        marks::Registration::default().apply_to(node, &marks::Registration::default(), None);
        assert!(!node.spec.unschedulable && !node.metadata.labels.contains_key("tier"));
        assert_eq!(node.taints().collect::<Vec<_>>(), []);
    }
}

#[test]
fn its_inventory_says_what_may_be_pruned() {
    block_on(async {
        let sim = Sim::running(1, 0).await;
        for name in ["inventory", "kept"] {
            let object = value(&format!("api/{name}.json"));
            sim.world().objects.maps.insert(
                object["metadata"]["name"].as_str().unwrap().to_owned(),
                object,
            );
        }
        let objects = json!(sim.look().await.plan.objects);
        assert_eq!(
            json!([objects[0]["name"], objects[0]["action"]]),
            json!(["kept", "keep"])
        );
    });
}

#[test]
fn its_rebuild_file_is_found_and_restored() {
    let name = "rebuild-6795fcc2db405204.json";
    assert!(
        crate::observe::local::kept_file(&cluster("1"))
            .unwrap()
            .ends_with(name)
    );
    let kept = KeptObjects::parse(text(name).as_bytes()).unwrap();
    block_on(async {
        let sim = Sim::new(0, &["controller"]);
        std::fs::copy(path(name), sim.kept_file()).unwrap();
        sim.rebuild().await.unwrap();
        assert!(!sim.kept_file().exists());
        let world = sim.world();
        assert_eq!(world.objects.maps["kept"]["data"], json!({"k": "v"}));
        assert_eq!(
            world.hosts[0].files["/var/lib/k0s/pki/sa.pub"].text,
            kept.ca["sa.pub"]
        );
    });
}

/// Every key with the type of its value, and every word that names a kind of event, phase, step or state.
fn shape(value: &Value, at: &str, found: &mut BTreeSet<String>) {
    const WORDS: [&str; 6] = [
        ".event",
        "phase.name",
        ".step",
        ".outcome",
        ".state",
        ".action",
    ];
    match value {
        Value::Null => found.extend([at.to_owned()]),
        Value::Bool(_) => found.extend([at.to_owned(), format!("{at}: bool")]),
        Value::Number(_) => found.extend([at.to_owned(), format!("{at}: number")]),
        Value::String(word) if WORDS.iter().any(|key| at.ends_with(key)) => {
            found.extend([format!("{at} = {word}")])
        }
        Value::String(_) => found.extend([at.to_owned(), format!("{at}: string")]),
        Value::Array(items) => {
            found.insert(format!("{at}: list"));
            items
                .iter()
                .for_each(|item| shape(item, &format!("{at}[]"), found));
        }
        Value::Object(keys) => keys
            .iter()
            .for_each(|(key, item)| shape(item, &format!("{at}.{key}"), found)),
    }
}

#[track_caller]
fn assert_covers(now: &[Value], released: &[Value]) {
    let shapes = |documents: &[Value]| {
        let mut found = BTreeSet::new();
        for document in documents {
            shape(
                document,
                document["event"].as_str().unwrap_or_default(),
                &mut found,
            );
        }
        found
    };
    assert_eq!(
        shapes(released)
            .difference(&shapes(now))
            .collect::<Vec<_>>(),
        [""; 0]
    );
}

#[test]
fn its_plan_and_status_json_keep_their_keys() {
    let cluster = cluster("2");
    let observed = at_rest(&cluster);
    let plan = plan(&cluster, &observed);
    assert_covers(&[json!(plan)], &[value("json/plan.json")]);
    assert_covers(
        &[json!(status(&cluster, &observed, &plan))],
        &[value("json/status.json")],
    );
}

#[test]
fn its_apply_events_keep_their_keys_and_words() {
    let released = ["create", "roll", "failed"]
        .map(|run| text(&format!("json/{run}.jsonl")))
        .concat();
    let released: Vec<Value> = released
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let now = block_on(async {
        let mut sim = Sim::new(0, &["controller", "worker", "worker"]);
        sim.manifests = vec![super::sim::config_map("kept", "v")];
        sim.set_env([1], "A", "1");
        sim.spec["hosts"][1]["installFlags"] = json!(["--kubelet-extra-args=--max-pods=50"]);
        sim.converge().await;
        sim.world().deploy(2);
        sim.drain_in_full();
        sim.set_env([1], "A", "2");
        sim.converge().await;
        sim.set_env([1], "BAD", "1");
        sim.failure().await;
        sim.json_events()
    });
    assert_covers(&now, &released);
}
