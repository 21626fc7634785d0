//! `k0s controller`. Where k0s has a join API on port 9443, the CA comes from a Secret that only a
//! controller's token may read, and etcd itself listens on that port. kine's place is taken by an
//! etcd of its own.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::api::Api;
use crate::flags::Flags;
use crate::supervisor::{arguments, supervise};
use crate::{
    Result, config, exists, hostname, pki, read, release, retry, run, token, worker, write,
};

const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";
const SYSTEM: &str = "/api/v1/namespaces/kube-system";

pub const KINE_FILE: &str = "db/state.db";
/// The etcd in kine's place has its data under the name of a file that goes wherever SQLite's does.
pub const KINE_DIRECTORY: &str = "db/state.db-shm";

pub fn etcdctl(pki: &str, endpoint: &str, command: &str) -> Result<String> {
    let client = format!("{pki}/apiserver-etcd-client");
    run(&format!(
        "etcdctl --endpoints {endpoint} --cacert {pki}/etcd/ca.crt --cert {client}.crt --key {client}.key {command}"
    ))
}

/// Fetches the CA, and returns the address of the controller that gave it.
fn fetch_authorities(flags: &Flags, pki: &str) -> Result<String> {
    let kubeconfig = token::load(flags, "controller")?;
    let secret = retry(60, || {
        token::client(&kubeconfig)?.get(&format!("{SYSTEM}/secrets/authorities"))
    })?;
    for name in pki::SHARED {
        write(
            &format!("{pki}/{name}"),
            BASE64_STANDARD.decode(
                secret["data"][name.replace('/', "_")]
                    .as_str()
                    .ok_or("no CA")?,
            )?,
        )?;
    }
    Ok(pki::parse(&kubeconfig)?.0.replace(":6443", ":9443"))
}

fn issue_certificates(pki: &str, config: &Value) -> Result {
    let api = &config["spec"]["api"];
    let named = api["sans"]
        .as_array()
        .into_iter()
        .flatten()
        .chain([&api["externalAddress"], &api["address"]])
        .filter_map(Value::as_str);
    let sans: Vec<String> = named
        .map(str::to_owned)
        .chain(config::local_addresses()?.into_iter().map(|(_, ip)| ip))
        .chain([hostname()])
        .collect();
    pki::issue(pki, "ca", "server", "/CN=kubernetes", &sans)?;
    pki::issue(pki, "etcd/ca", "etcd/server", "/CN=etcd", &sans)?;
    pki::issue(
        pki,
        "etcd/ca",
        "apiserver-etcd-client",
        "/CN=apiserver-etcd-client",
        &[],
    )?;
    pki::issue_kubeconfig(pki, "admin", "/O=system:masters/CN=admin")?;
    pki::issue_kubeconfig(pki, "scheduler", "/CN=system:kube-scheduler")?;
    pki::issue_kubeconfig(pki, "ccm", "/CN=system:kube-controller-manager")
}

fn start_etcd(data_dir: &str, directory: &str, config: &Value, inviter: Option<String>) -> Result {
    let (pki, name, peer) = (
        format!("{data_dir}/pki"),
        hostname(),
        config::address(config, "/spec/storage/etcd/peerAddress")?,
    );
    // k0s names this one after the address.
    pki::issue(&pki, "etcd/ca", "etcd/peer", &format!("/CN={peer}"), &[])?;
    let mut cluster = format!("initial-cluster={name}=https://{peer}:2380");
    if let Some(inviter) = inviter {
        let added = retry(240, || {
            etcdctl(
                &pki,
                &inviter,
                &format!("member add {name} --peer-urls https://{peer}:2380"),
            )
        })?;
        let members = added
            .lines()
            .find_map(|line| line.strip_prefix("ETCD_INITIAL_CLUSTER="))
            .ok_or("no members")?;
        cluster = format!(
            "initial-cluster={} initial-cluster-state=existing",
            members.trim_matches('"')
        );
    }
    let tls = ["", "peer-"].map(|side| {
        format!("{side}cert-file={pki}/etcd/server.crt {side}key-file={pki}/etcd/server.key {side}trusted-ca-file={pki}/etcd/ca.crt {side}client-cert-auth=true")
    });
    let defaults = format!(
        "name={name} data-dir={data_dir}/{directory} {cluster} {} listen-peer-urls=https://{peer}:2380 initial-advertise-peer-urls=https://{peer}:2380 \
         listen-client-urls=https://127.0.0.1:2379,https://0.0.0.0:9443 advertise-client-urls=https://127.0.0.1:2379 log-level=error unsafe-no-fsync=true",
        tls.join(" ")
    );
    supervise(
        "etcd",
        "etcd".to_owned(),
        arguments(
            &defaults,
            config::extra_args(&config["spec"]["storage"]["etcd"]),
        ),
    );
    Ok(())
}

fn start_api_server(pki: &str, config: &Value) -> Result {
    let defaults = format!(
        "advertise-address={} anonymous-auth=false allow-privileged=true authorization-mode=Node,RBAC enable-admission-plugins=NodeRestriction \
         enable-bootstrap-token-auth=true client-ca-file={pki}/ca.crt tls-cert-file={pki}/server.crt tls-private-key-file={pki}/server.key \
         service-account-issuer=https://kubernetes.default.svc service-account-key-file={pki}/sa.pub service-account-signing-key-file={pki}/sa.key \
         service-cluster-ip-range=10.96.0.0/12 etcd-servers=https://127.0.0.1:2379 etcd-cafile={pki}/etcd/ca.crt profiling=false \
         kubelet-client-certificate={pki}/admin.crt kubelet-client-key={pki}/admin.key kubelet-preferred-address-types=InternalIP \
         etcd-certfile={pki}/apiserver-etcd-client.crt etcd-keyfile={pki}/apiserver-etcd-client.key",
        config::address(config, "/spec/api/address")?
    );
    supervise(
        "kube-apiserver",
        "kube-apiserver".to_owned(),
        arguments(&defaults, config::extra_args(&config["spec"]["api"])),
    );
    Ok(())
}

/// What joining hosts need: the right to join, the CA, and the worker profiles.
fn publish(api: &Api, pki: &str, config: &Value) -> Result {
    let rule = |resource: &str, names: Value| json!({"rules": [{"apiGroups": [""], "resources": [resource], "resourceNames": names, "verbs": ["get"]}]});
    api.apply(
        &format!("{RBAC}/clusterroles"),
        "ClusterRole",
        "read-authorities",
        rule("secrets", json!(["authorities"])),
    )?;
    api.apply(
        &format!("{RBAC}/clusterroles"),
        "ClusterRole",
        "read-profiles",
        rule("configmaps", json!([])),
    )?;
    for (role, groups) in [
        ("read-authorities", &["system:bootstrappers:controller"][..]),
        (
            "read-profiles",
            &["system:bootstrappers:worker", "system:nodes"],
        ),
        ("system:node-bootstrapper", &["system:bootstrappers:worker"]),
        (
            "system:certificates.k8s.io:certificatesigningrequests:nodeclient",
            &["system:bootstrappers:worker"],
        ),
    ] {
        let subjects: Vec<Value> = groups
            .iter()
            .map(|group| json!({"kind": "Group", "name": group}))
            .collect();
        let binding =
            json!({"roleRef": {"kind": "ClusterRole", "name": role}, "subjects": subjects});
        api.apply(
            &format!("{RBAC}/clusterrolebindings"),
            "ClusterRoleBinding",
            &format!("k0s-{role}"),
            binding,
        )?;
    }
    let shared: BTreeMap<String, String> = pki::SHARED
        .iter()
        .map(|name| Ok((name.replace('/', "_"), read(&format!("{pki}/{name}"))?)))
        .collect::<Result<_>>()?;
    api.apply(
        &format!("{SYSTEM}/secrets"),
        "Secret",
        "authorities",
        json!({"stringData": shared}),
    )?;
    let default = json!({"name": "default", "values": {}});
    for profile in [&default].into_iter().chain(
        config["spec"]["workerProfiles"]
            .as_array()
            .into_iter()
            .flatten(),
    ) {
        let name = format!(
            "worker-config-{}-1.{}",
            profile["name"].as_str().unwrap_or_default(),
            release().0
        );
        let mut kubelet = profile["values"].clone();
        for gate in config["spec"]["featureGates"]
            .as_array()
            .into_iter()
            .flatten()
        {
            kubelet["featureGates"][gate["name"].as_str().unwrap_or_default()] =
                gate["enabled"].clone();
        }
        let data = json!({"kubelet": kubelet.to_string(), "pause": config["spec"]["images"]["pause"].to_string()});
        api.apply(
            &format!("{SYSTEM}/configmaps"),
            "ConfigMap",
            &name,
            json!({"data": data}),
        )?;
    }
    Ok(())
}

pub fn start(flags: &Flags) -> Result {
    let mut config = config::load(flags.get("config").unwrap_or("/etc/k0s/k0s.yaml"))?;
    let (data_dir, pki) = (flags.data_dir(), &format!("{}/pki", flags.data_dir()));
    let is_kine = config["spec"]["storage"]["type"]
        .as_str()
        .map_or(flags.is_on("single"), |kind| kind == "kine");
    let joined = exists(if is_kine {
        format!("{pki}/ca.key")
    } else {
        format!("{data_dir}/etcd/member/snap/db")
    });
    let inviter = flags
        .get("token-file")
        .filter(|_| !joined)
        .map(|_| fetch_authorities(flags, pki))
        .transpose()?;
    pki::ensure_authorities(pki)?;
    issue_certificates(pki, &config)?;
    if is_kine && !exists(format!("{data_dir}/{KINE_FILE}")) {
        write(&format!("{data_dir}/{KINE_FILE}"), "")?;
    }
    start_etcd(
        data_dir,
        if is_kine { KINE_DIRECTORY } else { "etcd" },
        &config,
        inviter,
    )?;
    retry(120, || {
        etcdctl(pki, "https://127.0.0.1:2379", "endpoint health")
    })?;
    start_api_server(pki, &config)?;
    let api = Api::admin(data_dir)?;
    retry(120, || api.get("/readyz"))?;
    retry(60, || publish(&api, pki, &config))?;
    config["single"] = flags.is_on("single").into();
    write(config::RUNTIME, config.to_string())?;

    let client = |name: &str| format!("kubeconfig={pki}/{name}.conf secure-port=0 profiling=false");
    let manager = format!(
        "{} controllers=*,bootstrapsigner,tokencleaner cluster-signing-cert-file={pki}/ca.crt cluster-signing-key-file={pki}/ca.key \
         root-ca-file={pki}/ca.crt service-account-private-key-file={pki}/sa.key use-service-account-credentials=true \
         flex-volume-plugin-dir={data_dir}/volume-plugins",
        client("ccm")
    );
    let mut manager_extra = config::extra_args(&config["spec"]["controllerManager"]);
    manager_extra.extend(flags.nested("kube-controller-manager-extra-args"));
    let components = [
        (
            "kube-scheduler",
            client("scheduler"),
            config::extra_args(&config["spec"]["scheduler"]),
        ),
        ("kube-controller-manager", manager, manager_extra),
    ];
    for (name, defaults, extra) in components
        .into_iter()
        .filter(|(name, ..)| !flags.list("disable-components").contains(name))
    {
        supervise(
            name,
            name.to_owned(),
            arguments(
                &format!("{defaults} leader-elect={}", !flags.is_on("single")),
                extra,
            ),
        );
    }
    if flags.is_on("single") || flags.is_on("enable-worker") {
        let own_token = || {
            token::issue(
                data_dir,
                "https://localhost:6443",
                "worker",
                std::time::Duration::from_secs(60),
            )
        };
        worker::start(flags, Some(&own_token))?;
    }
    Ok(())
}
