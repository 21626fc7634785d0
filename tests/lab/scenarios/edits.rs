//! Edits that have to land where they are meant, or be refused. They share the lab of `objects`.

use serde_json::{Value, json};

use crate::harness::{Lab, address};

/// The configuration of the running kubelet, from the kubelet itself.
pub fn kubelet_config(lab: &Lab, host: usize) -> Value {
    let binding = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": {"name": "reader"},
        "roleRef": {"kind": "ClusterRole", "name": "cluster-admin", "apiGroup": "rbac.authorization.k8s.io"},
        "subjects": [{"kind": "ServiceAccount", "name": "default", "namespace": "kube-public"}]});
    lab.kubectl_apply(&binding);
    let header = format!(
        "Authorization: Bearer {}",
        lab.kubectl("-n kube-public create token default")
    );
    let url = format!("https://{}:10250/configz", address(host));
    let curl = [
        "curl",
        "-fsSk",
        "--noproxy",
        "*",
        "--retry",
        "20",
        "--retry-delay",
        "1",
        "--retry-all-errors",
    ];
    let answer = lab
        .run(&[&curl[..], &["-H", &header, &url]].concat())
        .ok()
        .out;
    serde_json::from_str::<Value>(&answer).unwrap()["kubeletconfig"].take()
}

pub fn a_feature_gate_and_a_pause_image_reach_the_workers_in_one_restart(lab: &Lab) {
    let another = "sed 's/idle:1/idle:2/; s/sleep 999999/sleep 999998/'";
    let ctr = "ctr -a /run/k0s/containerd.sock -n k8s.io";
    for host in 2..=3 {
        lab.on(
            host,
            &format!("{another} /var/lib/k0s/images/idle.tar | {ctr} images import -"),
        );
    }
    lab.edit(|spec| {
        let config = &mut spec["k0s"]["config"]["spec"];
        config["featureGates"] = json!([{"name": "KubeletFineGrainedAuthz", "enabled": false, "components": ["kubelet"]}]);
        config["images"]["pause"]["version"] = "2".into();
    });
    // The workers' turn comes in a later run, when the controller no longer shows what has changed.
    let starts = lab.restarts(|| {
        lab.muster(&["apply", "--hosts", "controller"]).ok();
        lab.apply();
    });
    assert_eq!(starts, [1, 1, 1]);
    for host in 2..=3 {
        assert_eq!(
            kubelet_config(lab, host)["featureGates"]["KubeletFineGrainedAuthz"],
            false
        );
        let place = format!(r#"--overrides={{"spec":{{"nodeName":"h{host}"}}}}"#);
        lab.kubectl(&format!("-n kube-public run on{host} --image=lab.invalid/idle:1 --image-pull-policy=Never {place}"));
        lab.kubectl(&format!(
            "-n kube-public wait --for=condition=ready pod/on{host}"
        ));
        let sandboxes = lab.on(
            host,
            &format!("{ctr} containers ls 'labels.\"io.kubernetes.pod.name\"==on{host}'"),
        );
        assert!(sandboxes.contains("lab.invalid/idle:2"), "{sandboxes}");
    }
    lab.kubectl("-n kube-public delete pods --all --grace-period=1");
}

pub fn a_new_service_range_is_refused_with_the_way_to_get_it(lab: &Lab) {
    let before = lab.snapshot();
    lab.restoring_the_file(|| {
        lab.edit(|spec| {
            spec["k0s"]["config"]["spec"]["network"]["serviceCIDR"] = "10.200.0.0/16".into()
        });
        lab.muster(&["apply"])
            .fails(&["spec.network.serviceCIDR cannot change", "`muster rebuild`"]);
        lab.muster(&["rebuild", "--dry-run"]).ok();
    });
    assert_eq!(lab.snapshot(), before);
}

pub fn a_key_that_leaves_a_manifest_goes_and_those_of_others_stay(lab: &Lab) {
    let manifests = |data: Value| {
        let object = |kind: &str, name: &str, key: &str| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "namespace": "default"}, key: data});
        vec![
            object("ConfigMap", "from-k0sctl", "data"),
            object("ConfigMap", "from-both", "data"),
            object("Secret", "from-release", "stringData"),
            object("Secret", "from-muster", "stringData"),
        ]
    };
    let keys = || {
        let template = "{{range.items}}{{range\t$key,$_:=.data}}{{$key}}{{end}},{{end}}";
        lab.kubectl(&format!("get cm/from-k0sctl cm/from-both secret/from-release secret/from-muster -o go-template={template}"))
    };
    let first = manifests(json!({"a": "1", "b": "2"}));
    first[..2]
        .iter()
        .for_each(|manifest| lab.kubectl_apply(manifest));
    // With `stringData` among muster's fields.
    for (manifest, path) in first[1..]
        .iter()
        .zip(["configmaps/from-both", "secrets/from-release"])
    {
        let path = format!("/api/v1/namespaces/default/{path}?fieldManager=muster&force=true");
        lab.request(1, "PATCH", &path, Some(manifest)).unwrap();
    }
    lab.kubectl(r#"patch cm from-k0sctl -p {"data":{"x":"theirs"}}"#);
    lab.set_manifests(first[3..].to_vec());
    lab.apply();
    lab.set_manifests(manifests(json!({"a": "1"})));
    lab.apply();
    assert_eq!(keys(), "ax,a,a,a,");
    lab.set_manifests(manifests(json!({"c": "1"})));
    lab.apply();
    assert_eq!(keys(), "cx,c,c,c,");
    lab.set_manifests(Vec::new());
    lab.muster(&["apply", "--prune"]).ok();
}

pub fn a_kubeconfig_keeps_its_other_clusters(lab: &Lab) {
    let other = "{kind: Config, clusters: [{name: other, cluster: {server: 'https://other.invalid'}}], \
        users: [{name: admin, user: {token: theirs}}], contexts: [{name: other, context: {cluster: other, user: admin}}]}";
    std::fs::write(lab.path("shared"), other).unwrap();
    lab.muster(&["apply", "--kubeconfig-out", "shared"]).ok();
    lab.kubectl("--kubeconfig shared get nodes");
    let theirs = lab.kubectl("--kubeconfig shared config view --context other --minify --raw");
    assert!(
        theirs.contains("token: theirs") && theirs.contains("other.invalid"),
        "{theirs}"
    );
}
