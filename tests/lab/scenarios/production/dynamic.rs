//! A dynamic configuration, with k0s's own Helm; and k0s's verdict on the corpus of k0s.yaml files.

use serde_json::{Value, json};

use crate::corpus;
use crate::harness::{Lab, NEW, OLD, eventually};
use crate::runner::Suite;

const CONFIG: &str = "/apis/k0s.k0sproject.io/v1beta1/namespaces/kube-system/clusterconfigs/k0s";

pub fn suite() -> Suite {
    crate::suite!(
        set_up: k0s_gives_the_corpus_its_verdicts,
        a_profile_and_a_chart_land_in_one_apply_and_an_edit_survives,
        only_those_restart_that_must,
        a_chart_that_fails_is_reported_with_helms_message,
        settings_that_k0s_refuses_are_taken_back,
        a_setting_that_leaves_the_file_is_drift_until_it_is_pruned,
        a_restore_ends_with_the_settings_of_the_file,
        an_upgrade_and_an_edit_go_together,
    )
}

fn set(lab: &Lab, change: impl FnOnce(&mut Value)) {
    lab.edit(|spec| change(&mut spec["k0s"]["config"]["spec"]));
}

fn set_values(lab: &Lab, values: &str) {
    let chart = json!({"name": "greeting", "chartName": "/srv/chart", "version": "1.0.0", "namespace": "default", "timeout": "1m", "values": values});
    set(lab, |config| {
        config["extensions"]["helm"]["charts"] = json!([chart])
    });
}

fn greeting(lab: &Lab) -> Value {
    lab.get("/api/v1/namespaces/default/configmaps/greeting")
        .unwrap_or_default()["data"]["text"]
        .clone()
}

fn max_pods(lab: &Lab, host: usize) -> Value {
    lab.node(host)["status"]["capacity"]["pods"].clone()
}

fn set_up() -> Lab {
    let lab = Lab::boot("dynamic", &["controller+worker", "worker", "worker"]);
    lab.use_version(OLD);
    lab.on(1, r#"mkdir -p /srv/chart/templates; cd /srv/chart
        echo '{apiVersion: v2, name: greeting, version: 1.0.0}' >Chart.yaml
        printf 'apiVersion: v1\nkind: ConfigMap\nmetadata: {name: greeting}\ndata:\n  text: {{ required "say something" .Values.text }}\n' >templates/map.yaml"#);
    lab.edit(|spec| spec["k0s"]["dynamicConfig"] = true.into());
    set(&lab, |config| {
        config["konnectivity"] = json!({"agentPort": 8132});
        config["featureGates"] = json!([{"name": "ImageVolume", "enabled": false}]);
    });
    set_values(&lab, "text: hello\n");
    lab.create();
    assert_eq!(greeting(&lab), "hello");
    lab
}

fn k0s_gives_the_corpus_its_verdicts(lab: &Lab) {
    let mut disagreements = Vec::new();
    for case in corpus::cases() {
        std::fs::write(lab.path("case.yaml"), format!("spec: {}\n", case.spec)).unwrap();
        let ran = lab.run(&[
            &lab.k0s(case.version),
            "config",
            "validate",
            "--config",
            "case.yaml",
        ]);
        if (ran.code == 0) == (case.verdict == "bad") {
            disagreements.push(format!(
                "{} {} {}: {}\n{}",
                case.verdict, case.version, case.spec, case.error, ran.err
            ));
        }
    }
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));
}

fn a_profile_and_a_chart_land_in_one_apply_and_an_edit_survives(lab: &Lab) {
    let editor = r#"EDITOR=sed -i '0,/^  workerProfiles:/s//  scheduler: {extraArgs: {v: "3"}}\n  workerProfiles:\n  - {name: by-hand, values: {}}/; /^  scheduler: {}/d'"#;
    lab.run(&[
        "env",
        editor,
        &crate::harness::muster_path(),
        "config",
        "edit",
    ])
    .ok();
    lab.assert_converged();

    set(lab, |config| {
        let mut big = config["workerProfiles"][0].clone();
        (big["name"], big["values"]["maxPods"]) = ("big".into(), 200.into());
        config["workerProfiles"].as_array_mut().unwrap().push(big);
    });
    lab.add_flag([3], "--profile=big");
    set_values(lab, "text: again");
    let plan = lab.muster(&["plan"]).ok().out;
    assert!(
        plan.contains("spec.workerProfiles.big.values.maxPods=200"),
        "{plan}"
    );
    assert_eq!(
        lab.restarts(|| drop(lab.muster(&["apply"]).ok())),
        [0, 0, 1]
    );
    assert_eq!(greeting(lab), "again");
    eventually("the kubelet has the profile", || max_pods(lab, 3) == "200");
    let stored = lab.get(CONFIG).unwrap();
    assert_eq!(stored["spec"]["scheduler"]["extraArgs"]["v"], "3");
    assert_eq!(stored["spec"]["workerProfiles"][0]["name"], "by-hand");
    lab.assert_converged();
}

fn only_those_restart_that_must(lab: &Lab) {
    set(lab, |config| {
        config["network"]["kubeProxy"]["mode"] = "ipvs".into();
        config["controllerManager"]["extraArgs"]["v"] = "2".into();
    });
    assert_eq!(lab.apply_restarts(), [0, 0, 0]);
    let has = |program: &str, argument: &str| {
        lab.try_on(
            1,
            &format!("pgrep -af bin/{program} | grep -v pgrep | grep -q -e {argument}"),
        )
        .code
            == 0
    };
    eventually("the controller manager has its flag", || {
        has("kube-controller-manager", "--v=2")
    });

    set(lab, |config| {
        config["workerProfiles"][0]["values"]["maxPods"] = 90.into()
    });
    lab.kill_at(&["apply"], "waiting for");
    lab.apply();
    eventually("both kubelets have the profile", || {
        max_pods(lab, 1) == "90" && max_pods(lab, 2) == "90"
    });

    set(lab, |config| {
        config["featureGates"].as_array_mut().unwrap().push(json!({"name": "MutatingAdmissionPolicy", "enabled": false, "components": ["kube-apiserver"]}))
    });
    assert_eq!(lab.apply_restarts(), [1, 0, 0]);
    assert!(has("kube-apiserver", "MutatingAdmissionPolicy=false"));
}

fn a_chart_that_fails_is_reported_with_helms_message(lab: &Lab) {
    set_values(lab, "other: 1");
    lab.muster(&["apply"])
        .fails(&["the chart greeting failed", "say something"]);
    lab.muster(&["apply"]).fails(&["say something"]);
    set_values(lab, "text: mended");
    lab.apply();
    assert_eq!(greeting(lab), "mended");

    lab.restoring_the_file(|| {
        let charts = json!([{"name": "greeting", "chartname": "nowhere/chart", "version": "9.9.9", "namespace": "default", "values": "text: mended"}]);
        set(lab, |config| config["extensions"]["helm"]["charts"] = charts);
        lab.muster(&["apply"]).fails(&["the chart greeting failed", "nowhere"]);
    });
    lab.apply();
    lab.muster(&["apply"]).ok();
}

fn settings_that_k0s_refuses_are_taken_back(lab: &Lab) {
    let before = lab.get(CONFIG).unwrap();
    lab.restoring_the_file(|| {
        set(lab, |config| {
            config["extensions"]["helm"]["repositories"] =
                json!([{"name": "gone", "url": "http://10.77.0.11:1"}])
        });
        lab.muster(&["apply"])
            .fails(&["has its old ones again", "10.77.0.11:1"]);
    });
    assert_eq!(lab.get(CONFIG).unwrap()["spec"], before["spec"]);
    lab.apply();
}

fn an_upgrade_and_an_edit_go_together(lab: &Lab) {
    lab.use_version(NEW);
    set(lab, |config| {
        config["scheduler"]["rawArgs"] = json!(["--kube-api-burst=99"]);
        config["workerProfiles"][0]["values"]["maxPods"] = 80.into();
    });
    assert_eq!(lab.apply_restarts(), [2, 1, 1]);
    eventually("both kubelets have the profile", || {
        max_pods(lab, 1) == "80" && max_pods(lab, 2) == "80"
    });
    assert_eq!(
        lab.get(CONFIG).unwrap()["spec"]["scheduler"]["rawArgs"][0],
        "--kube-api-burst=99"
    );
    lab.assert_tidy();
}

fn a_setting_that_leaves_the_file_is_drift_until_it_is_pruned(lab: &Lab) {
    let is_in_force = || {
        lab.on(1, "pgrep -af '[k]ube-scheduler' || true")
            .contains("--kube-api-qps=77")
    };
    lab.restoring_the_file(|| {
        set(lab, |config| {
            config["scheduler"]["extraArgs"]["kube-api-qps"] = "77".into()
        });
        lab.apply();
        eventually("the setting is in force", is_in_force);
    });
    for _ in 0..2 {
        lab.muster(&["apply"]).ok();
        let plan = lab.muster(&["plan", "--detailed-exitcode"]);
        assert!(plan.code == 2 && (plan.out + &plan.err).contains("[settings-abandoned]"));
    }
    assert!(is_in_force());
    lab.muster(&["apply", "--prune"]).ok();
    eventually("the setting is gone", || !is_in_force());
    lab.assert_converged();
}

fn a_restore_ends_with_the_settings_of_the_file(lab: &Lab) {
    lab.muster(&["backup", "-o", "backup.tar.gz"]).ok();
    lab.muster(&["backup", "--verify", "backup.tar.gz"]).ok();
    lab.kubectl("create configmap later");
    set_values(lab, "text: later");
    lab.apply();
    lab.muster(&["restore", "--force", "backup.tar.gz"]).ok();
    assert_eq!(lab.get("/api/v1/namespaces/default/configmaps/later"), None);
    assert_eq!(greeting(lab), "later");
    lab.assert_converged();
}
