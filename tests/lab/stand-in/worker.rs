//! `k0s worker`, and the worker in a controller.

use serde_json::{Value, json};

use crate::api::Api;
use crate::flags::Flags;
use crate::supervisor::{arguments, supervise};
use crate::{Result, exists, hostname, light, pki, read, release, retry, run, token, write};

pub const SOCKET: &str = "/run/k0s/containerd.sock";
const CLIENT_CA: &str = "/run/k0s/kubelet/ca.crt";
const BOOTSTRAP: &str = "/run/k0s/kubelet-bootstrap.conf";

/// The API as the joined node.
pub fn client(data_dir: &str, kubelet_dir: &str) -> Result<Api> {
    let (server, ca, _) = pki::parse(&read(&format!("{data_dir}/kubelet.conf"))?)?;
    Api::new(
        &server,
        &ca,
        Some(&read(&format!(
            "{kubelet_dir}/pki/kubelet-client-current.pem"
        ))?),
        None,
    )
}

/// Gets a client certificate through a signing request. The kubeconfig, which marks the node as
/// joined, is written last.
fn join(bootstrap: &str, data_dir: &str, kubelet_dir: &str, node: &str) -> Result {
    use base64::prelude::{BASE64_STANDARD, Engine};
    write(BOOTSTRAP, "")?;
    let request = run(&format!(
        "openssl req -new {} -keyout {BOOTSTRAP} -subj /O=system:nodes/CN=system:node:{node}",
        pki::NEW_KEY
    ))?;
    let spec = json!({"request": BASE64_STANDARD.encode(request), "signerName": "kubernetes.io/kube-apiserver-client-kubelet", "usages": ["digital signature", "client auth"]});
    let (api, requests) = (
        token::client(bootstrap)?,
        "/apis/certificates.k8s.io/v1/certificatesigningrequests",
    );
    let made = retry(120, || {
        api.call(
            "POST",
            requests,
            "json",
            &json!({"metadata": {"generateName": "node-"}, "spec": spec}),
        )
    })?;
    let signed = retry(120, || {
        let request = api.get(&format!(
            "{requests}/{}",
            made["metadata"]["name"].as_str().unwrap_or_default()
        ))?;
        Ok(BASE64_STANDARD.decode(
            request["status"]["certificate"]
                .as_str()
                .ok_or("not signed")?,
        )?)
    })?;
    let identity = format!("{kubelet_dir}/pki/kubelet-client-current.pem");
    write(&identity, [signed, read(BOOTSTRAP)?.into_bytes()].concat())?;
    let (server, ca, _) = pki::parse(bootstrap)?;
    let credentials = [
        format!("client-certificate: {identity}"),
        format!("client-key: {identity}"),
    ];
    write(
        &format!("{data_dir}/kubelet.conf"),
        pki::kubeconfig(&server, &ca, "default-auth", &credentials),
    )
}

fn start_containerd(data_dir: &str, pause: &Value) -> Result {
    let image = format!(
        "{}:{}",
        pause["image"]
            .as_str()
            .unwrap_or("quay.io/k0sproject/pause"),
        pause["version"].as_str().unwrap_or("3.10.1")
    );
    let mut cri = format!(
        "version = 2\n[plugins.\"io.containerd.grpc.v1.cri\"]\nsandbox_image = \"{image}\"\n"
    );
    // k0s merges the drop-ins as TOML. Appending does the same for those that open tables of their own.
    for drop_in in glob::glob("/etc/k0s/containerd.d/*.toml")? {
        let text = std::fs::read_to_string(drop_in?)?;
        let own = text
            .lines()
            .filter(|line| !cri.lines().any(|known| known == *line));
        cri += &own.map(|line| format!("{line}\n")).collect::<String>();
    }
    write("/run/k0s/containerd-cri.toml", &cri)?;
    write(
        "/etc/k0s/containerd.toml",
        "# k0s_managed=true\nversion = 2\nimports = [\"/run/k0s/containerd-cri.toml\"]\n",
    )?;
    let defaults = format!(
        "root={data_dir}/containerd state=/run/k0s/containerd address={SOCKET} config=/etc/k0s/containerd.toml log-level=warn"
    );
    supervise(
        "containerd",
        "containerd".to_owned(),
        arguments(&defaults, Default::default()),
    );
    retry(30, || {
        if exists(SOCKET) {
            run(&format!("ctr -a {SOCKET} version"))
        } else {
            Err("no socket".into())
        }
    })?;
    for bundle in std::fs::read_dir(format!("{data_dir}/images"))
        .into_iter()
        .flatten()
        .flatten()
    {
        run(&format!(
            "ctr -a {SOCKET} -n k8s.io images import {}",
            bundle.path().display()
        ))?;
    }
    Ok(())
}

/// A controller passes `own_token`, to join its own cluster with.
pub fn start(flags: &Flags, own_token: Option<&dyn Fn() -> Result<String>>) -> Result {
    let data_dir = flags.data_dir();
    let kubelet_dir = flags
        .get("kubelet-root-dir")
        .map_or_else(|| format!("{data_dir}/kubelet"), str::to_owned);
    let extra = flags.nested("kubelet-extra-args");
    let node = extra
        .get("hostname-override")
        .cloned()
        .unwrap_or_else(hostname)
        .to_lowercase();
    if !exists(format!("{data_dir}/kubelet.conf")) {
        join(
            &own_token.map_or_else(|| token::load(flags, "worker"), |issue| issue())?,
            data_dir,
            &kubelet_dir,
            &node,
        )?;
    }
    let api = client(data_dir, &kubelet_dir)?;
    let name = format!(
        "worker-config-{}-1.{}",
        flags.get("profile").unwrap_or("default"),
        release().0
    );
    let profile = retry(120, || {
        api.get(&format!("/api/v1/namespaces/kube-system/configmaps/{name}"))
    })?;
    let setting =
        |key: &str| serde_json::from_str::<Value>(profile["data"][key].as_str().unwrap_or("null"));
    if exists(light::SWITCH) {
        light::offer_pause_image()?;
        let own = std::env::args().next().ok_or("no program name")?;
        supervise(
            "kubelet",
            own,
            vec!["light-kubelet".to_owned(), data_dir.to_owned(), node],
        );
        return Ok(());
    }
    start_containerd(data_dir, &setting("pause")?)?;

    let mut config = setting("kubelet")?;
    (config["apiVersion"], config["kind"]) = (
        "kubelet.config.k8s.io/v1beta1".into(),
        "KubeletConfiguration".into(),
    );
    (
        config["containerRuntimeEndpoint"],
        config["volumePluginDir"],
    ) = (
        format!("unix://{SOCKET}").into(),
        "/usr/libexec/k0s/kubelet-plugins/volume/exec".into(),
    );
    let (_, ca, _) = pki::parse(&read(&format!("{data_dir}/kubelet.conf"))?)?;
    write(CLIENT_CA, ca)?;
    config["authentication"]["x509"]["clientCAFile"] = CLIENT_CA.into();
    write("/run/k0s/kubelet/config.yaml", config.to_string())?;
    let mut taints = flags.list("taints");
    if own_token.is_some() && !flags.is_on("single") && !flags.is_on("no-taints") {
        taints.push(if release().0 < 33 {
            "node-role.kubernetes.io/master:NoSchedule"
        } else {
            "node-role.kubernetes.io/control-plane:NoSchedule"
        });
    }
    let mut defaults = format!(
        "config=/run/k0s/kubelet/config.yaml kubeconfig={data_dir}/kubelet.conf root-dir={kubelet_dir} cert-dir={kubelet_dir}/pki hostname-override={node}"
    );
    for (name, list) in [
        ("node-labels", flags.list("labels")),
        ("register-with-taints", taints),
    ]
    .iter()
    .filter(|(_, list)| !list.is_empty())
    {
        defaults += &format!(" {name}={}", list.join(","));
    }
    supervise("kubelet", "kubelet".to_owned(), arguments(&defaults, extra));
    Ok(())
}
