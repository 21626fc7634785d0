//! The reach of each change: whether running containers are safe from it.
//!
//! Containers outlive a restart of k0s. A row is safe only if the lab's suite `reach` has seen them
//! survive it on real k0s. What has no row drains.

use super::Flags;
use super::flags::Item;

/// Whether running containers are safe from a change, and why.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reach {
    pub is_safe: bool,
    pub why: &'static str,
}

impl Reach {
    pub const UNKNOWN: Self = Self::drains("its effect on running containers is not known");

    pub const fn safe(why: &'static str) -> Self {
        Self { is_safe: true, why }
    }

    pub const fn drains(why: &'static str) -> Self {
        Self {
            is_safe: false,
            why,
        }
    }
}

/// What a change is to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setting {
    Flag,
    KubeletArgument,
    Variable,
    File,
    /// Of k0s.yaml, by its path below `spec`.
    Key,
    /// `minor` or `patch`.
    VersionStep,
    /// What `muster restart` is asked for: `restart`, `reboot` or `command`.
    Request,
}

use Setting::{File, Flag, Key, KubeletArgument, Request, Variable, VersionStep};

/// For a flag that only spells out the name which the Node has.
pub const KEPT_NAME: Reach = Reach::safe("the Node keeps its name");
pub const NEW_CA: Reach = Reach::drains("most pods read the CA only when they start");

const LABELS: Reach = Reach::safe("labels and taints concern only new pods");
const LOGS: Reach = Reach::safe("logging does not touch running containers");
const IMAGES: Reach = Reach::safe("a running container has its image already");
pub const CONNECTIONS: Reach =
    Reach::safe("it concerns only the connections of k0s and the kubelet");
pub const CONTROL_PLANE: Reach = Reach::safe("it concerns only the control plane");
const ADMISSION: Reach = Reach::drains("the kubelet ends the pods that no longer fit");
const POLICIES: Reach = Reach::drains("the kubelet hands out processors and memory anew");
const RUNTIME: Reach = Reach::drains("the runtime may not keep its containers");

/// The names of a row are separated by spaces, and `*` stands for any text. The first row that fits counts.
pub const TABLE: &[(Setting, &str, Reach)] = &[
    (
        Flag,
        "--taints=*:NoExecute",
        Reach::drains("the taint evicts pods"),
    ),
    (Flag, "--labels --taints=*", LABELS),
    (Flag, "--debug --verbose --logging", LOGS),
    (
        Flag,
        "--kube-controller-manager-extra-args --enable-metrics-scraper",
        CONTROL_PLANE,
    ),
    (Flag, "--cri-socket --kubelet-root-dir", RUNTIME),
    (KubeletArgument, "--node-labels", LABELS),
    (
        KubeletArgument,
        "--v --vmodule --logging-format --container-log-max-size --container-log-max-files",
        LOGS,
    ),
    (
        KubeletArgument,
        "--image-gc-high-threshold --image-gc-low-threshold --serialize-image-pulls --registry-qps --registry-burst",
        IMAGES,
    ),
    (
        KubeletArgument,
        "--kube-api-qps --kube-api-burst --event-qps --event-burst --tls-min-version --tls-cipher-suites",
        CONNECTIONS,
    ),
    (
        KubeletArgument,
        "--max-pods --pods-per-core --kube-reserved* --system-reserved* --reserved-* --eviction-*",
        ADMISSION,
    ),
    (
        KubeletArgument,
        "--cpu-manager-* --memory-manager-* --topology-manager-*",
        POLICIES,
    ),
    (
        KubeletArgument,
        "--cgroup* --container-runtime-endpoint --root-dir",
        RUNTIME,
    ),
    (
        Variable,
        "HTTP_PROXY HTTPS_PROXY NO_PROXY http_proxy https_proxy no_proxy",
        CONNECTIONS,
    ),
    (
        Variable,
        "PATH HOME TMPDIR LD_* XDG_* DBUS_* K0S_* KUBE* CONTAINER* RUNC_* CNI_* ENABLE_CRI_* SCHED_CORE \
         GODEBUG GOGC GOMAXPROCS GOMEMLIMIT container",
        Reach::drains("k0s, the kubelet or the runtime may act on it"),
    ),
    (
        Variable,
        "*",
        Reach::safe("running containers do not get the variables of k0s"),
    ),
    (
        File,
        "/etc/k0s/registries/* /etc/k0s/containerd.d/muster-registries.toml KUBELET_DIR/config.json",
        IMAGES,
    ),
    (
        File,
        "/etc/ssl/certs/* /usr/local/share/ca-certificates/* /etc/pki/ca-trust/*",
        CONNECTIONS,
    ),
    (File, "DATA_DIR/manifests/*", CONTROL_PLANE),
    (File, "/etc/k0s/containerd* /etc/cni/* /opt/cni/*", RUNTIME),
    (
        File,
        "DATA_DIR/images/*",
        Reach::drains("the kubelet starts only once k0s has imported it"),
    ),
    (
        Key,
        "api.sans* api.extraArgs.* controllerManager.extraArgs.* scheduler.extraArgs.* storage.etcd.extraArgs.*",
        CONTROL_PLANE,
    ),
    (
        VersionStep,
        "patch",
        Reach::drains("it brings another kubelet and another runtime"),
    ),
    (
        VersionStep,
        "minor",
        Reach::drains("Kubernetes supports no new minor version under running pods"),
    ),
    (
        Request,
        "restart",
        Reach::safe("a restart only renews certificates"),
    ),
    (Request, "reboot", Reach::drains("it ends every container")),
    (Request, "command", Reach::drains("it may do anything")),
];

fn fits(pattern: &str, name: &str) -> bool {
    let pattern = glob::Pattern::new(pattern).expect("the table holds valid globs");
    pattern.matches(name)
}

pub fn of(setting: Setting, name: &str) -> Reach {
    let row = TABLE.iter().find(|(kind, patterns, _)| {
        *kind == setting && patterns.split(' ').any(|pattern| fits(pattern, name))
    });
    row.map_or(Reach::UNKNOWN, |(.., reach)| *reach)
}

pub fn of_flag((flag, entry): &Item) -> Reach {
    match (flag.as_str(), entry) {
        ("kubelet-extra-args", Some(argument)) => of(KubeletArgument, argument),
        ("taints", Some(taint)) => of(Flag, &format!("--taints={taint}")),
        _ => of(Flag, &format!("--{flag}")),
    }
}

/// `flags` say where the host has its directories.
pub fn of_file(path: &str, flags: &Flags) -> Reach {
    let name = if let Some(rest) = path.strip_prefix(&flags.kubelet_dir()) {
        format!("KUBELET_DIR{rest}")
    } else if let Some(rest) = path.strip_prefix(flags.data_dir()) {
        format!("DATA_DIR{rest}")
    } else {
        path.to_owned()
    };
    of(File, &name)
}

/// For a path such as `spec.api.sans`.
pub fn of_key(path: &str) -> Reach {
    of(Key, path.strip_prefix("spec.").unwrap_or(path))
}
