//! The keys of k0s.yaml, from v1.27 to v1.37.

use super::Presence::{NotEmpty, Required};
use super::Shape::{
    self, Any, Bool, Cidr, Duration, Endpoint, Host, Integer, Ip, List, Map, MapOf, OneOf, Tag,
    Text, Timeout,
};
use super::{INTEGER, Keys, PORT_OR_ZERO, TEXTS, keys, kubelet};

const PORT: Shape = Integer(1, 65535);
const PULL_POLICY: Shape = OneOf(&["Always", "IfNotPresent", "Never"]);

const EXTRA_ARGS: Keys = keys("extraArgs", MapOf(&Text));
const RAW_ARGS: Keys = keys("rawArgs", TEXTS).since(&[(34, 0)]);
const CA: Keys = keys(
    "ca",
    Map(&[keys("expiresAfter certificatesExpireAfter", Duration)]),
)
.since(&[(33, 0)]);

const PATCH: Shape = Map(&[
    keys("target", Map(&[keys("kind name namespace", Text)])),
    keys(
        "patch",
        Map(&[
            keys("content", Text),
            keys(
                "type",
                OneOf(&["JSON", "MergePatch", "StrategicMergePatch"]),
            ),
        ]),
    ),
]);
const PATCHES: Keys = keys("patches", List(&PATCH)).since(&[(36, 0)]);

const IMAGE: Shape = Map(&[
    keys("image", Text).that_are(NotEmpty),
    keys("version", Tag).that_are(NotEmpty),
]);

const API: Shape = Map(&[
    keys("address", Ip),
    keys("externalAddress", Host),
    keys("externalAddress", Endpoint).since(&[(31, 13), (32, 10), (33, 6)]),
    keys("port k0sApiPort", PORT_OR_ZERO),
    keys("sans", List(&Host)),
    keys("onlyBindToAddress", Bool).since(&[(31, 0)]),
    keys("tunneledNetworkingMode", Bool).until(28),
    CA,
    EXTRA_ARGS,
    RAW_ARGS,
]);

const EXTERNAL_ETCD: Shape = Map(&[
    keys("endpoints", TEXTS).that_are(Required),
    keys("etcdPrefix", Text).that_are(Required),
    keys("caFile clientCertFile clientKeyFile", Text),
]);

const STORAGE: Shape = Map(&[
    keys("type", OneOf(&["etcd", "kine"])).that_are(NotEmpty),
    keys(
        "etcd",
        Map(&[
            keys("peerAddress", Host),
            keys("externalCluster", EXTERNAL_ETCD),
            CA,
            EXTRA_ARGS,
            RAW_ARGS,
        ]),
    ),
    keys(
        "kine",
        Map(&[
            keys("dataSource", Text),
            EXTRA_ARGS.since(&[(35, 0)]),
            RAW_ARGS.since(&[(35, 0)]),
        ]),
    ),
]);

const CALICO: Shape = Map(&[
    keys("mode", OneOf(&["bird", "ipip", "vxlan"])).that_are(NotEmpty),
    keys(
        "overlay flexVolumeDriverPath ipAutodetectionMethod ipV6AutodetectionMethod",
        Text,
    ),
    keys("mtu vxlanPort vxlanVNI", INTEGER),
    keys("wireguard", Bool),
    keys("withWindowsNodes", Bool).until(28),
    keys("envVars", MapOf(&Text)),
    PATCHES,
]);

const KUBE_ROUTER: Shape = Map(&[
    keys("autoMTU hairpinMode ipMasq", Bool),
    keys("hairpin", OneOf(&["Allowed", "Disabled", "Enabled"])),
    keys("mtu metricsPort", INTEGER),
    keys("peerRouterASNs peerRouterIPs", Text),
    EXTRA_ARGS.since(&[(29, 0)]),
    RAW_ARGS,
    PATCHES,
]);

const SYNC_PERIODS: Keys = keys("syncPeriod minSyncPeriod", Duration);
const MASQUERADE_ALL: Keys = keys("masqueradeAll", Bool);
const MASQUERADE_BIT: Keys = keys("masqueradeBit", INTEGER);

const IPVS: Shape = Map(&[
    keys("scheduler", Text),
    keys("excludeCIDRs", TEXTS),
    keys("strictARP", Bool),
    keys("tcpTimeout tcpFinTimeout udpTimeout", Duration),
    SYNC_PERIODS,
]);

const KUBE_PROXY: Shape = Map(&[
    keys("disabled", Bool),
    keys(
        "mode",
        OneOf(&["iptables", "ipvs", "nftables", "userspace"]),
    )
    .that_are(NotEmpty),
    keys("metricsBindAddress", Text),
    keys("healthzBindAddress", Text).since(&[(36, 0)]),
    keys("nodePortAddresses", TEXTS).since(&[(28, 0)]),
    keys(
        "iptables",
        Map(&[
            keys("localhostNodePorts", Bool),
            MASQUERADE_ALL,
            MASQUERADE_BIT,
            SYNC_PERIODS,
        ]),
    ),
    keys("ipvs", IPVS),
    keys(
        "nftables",
        Map(&[MASQUERADE_ALL, MASQUERADE_BIT, SYNC_PERIODS]),
    )
    .since(&[(31, 0)]),
    EXTRA_ARGS.since(&[(31, 0)]),
    RAW_ARGS,
    PATCHES,
]);

const NODE_LOCAL_PROXY: Shape = Map(&[
    keys("image", Map(&[keys("image", Text), keys("version", Tag)])),
    keys("imagePullPolicy", PULL_POLICY),
    keys("apiServerBindPort", PORT_OR_ZERO),
    keys("konnectivityServerBindPort", PORT),
]);

const NODE_LOCAL_BALANCING: Shape = Map(&[
    keys("enabled", Bool),
    keys("type", OneOf(&["EnvoyProxy"])).until(36),
    keys("type", OneOf(&["EnvoyProxy", "Traefik"])).since(&[(36, 0)]),
    keys("envoyProxy", NODE_LOCAL_PROXY),
    keys("traefik", NODE_LOCAL_PROXY).since(&[(36, 0)]),
]);

const VRRP_INSTANCE: Shape = Map(&[
    keys("virtualIPs", List(&Cidr)).that_are(Required),
    keys("authPass", Text).that_are(Required),
    keys("interface", Text),
    keys("virtualRouterID", Integer(0, 255)),
    keys("advertIntervalSeconds", INTEGER),
    keys("unicastSourceIP", Ip).since(&[(32, 0)]),
    keys("unicastPeers", List(&Ip)).since(&[(32, 0)]),
    keys("addressLabel", Integer(0, 0xffff_fffe)).since(&[(34, 0)]),
]);

const VIRTUAL_SERVER: Shape = Map(&[
    keys("ipAddress", Ip).that_are(Required),
    keys("delayLoop", Duration),
    keys(
        "lbAlgo",
        OneOf(&["dh", "lblc", "lc", "nq", "rr", "sed", "sh", "wlc", "wrr"]),
    ),
    keys("lbKind", OneOf(&["DR", "NAT", "TUN"])),
    keys("persistenceTimeoutSeconds", Integer(0, 2_678_400)),
]);

const KEEPALIVED: Shape = Map(&[
    keys("vrrpInstances", List(&VRRP_INSTANCE)),
    keys("virtualServers", List(&VIRTUAL_SERVER)),
    keys("disableLoadBalancer", Bool).since(&[(32, 0)]),
    keys("userSpaceProxyBindPort", PORT_OR_ZERO).since(&[(32, 0)]),
    keys("configTemplateVRRP configTemplateVS", Text).since(&[(35, 0)]),
]);

const CONTROL_PLANE_BALANCING: Shape = Map(&[
    keys("enabled", Bool),
    keys("type", OneOf(&["Keepalived"])),
    keys("keepalived", KEEPALIVED),
]);

const NETWORK: Shape = Map(&[
    keys("provider", OneOf(&["calico", "custom", "kuberouter"])).that_are(NotEmpty),
    keys("podCIDR serviceCIDR", Cidr).that_are(NotEmpty),
    keys("clusterDomain", Host).that_are(NotEmpty),
    // k0s reads it from v1.34, and muster picks addresses by it on any version.
    keys("primaryAddressFamily", OneOf(&["IPv4", "IPv6"])),
    keys(
        "dualStack",
        Map(&[
            keys("enabled", Bool),
            keys("IPv6podCIDR IPv6serviceCIDR", Cidr),
        ]),
    ),
    keys("calico", CALICO),
    keys("kuberouter", KUBE_ROUTER),
    keys("kubeProxy", KUBE_PROXY),
    keys("coreDNS", Map(&[PATCHES])).since(&[(36, 0)]),
    keys("nodeLocalLoadBalancing", NODE_LOCAL_BALANCING),
    keys("controlPlaneLoadBalancing", CONTROL_PLANE_BALANCING).since(&[(30, 0)]),
]);

const CALICO_IMAGES: Shape = Map(&[
    keys("cni node kubecontrollers", IMAGE),
    keys("windows", Map(&[keys("cni node", IMAGE)])).since(&[(34, 0)]),
]);

const IMAGES: Shape = Map(&[
    keys("repository", Text),
    keys("default_pull_policy", PULL_POLICY),
    keys(
        "coredns konnectivity kubeproxy metricsserver pushgateway",
        IMAGE,
    ),
    keys("pause", IMAGE).since(&[(28, 0)]),
    keys("calico", CALICO_IMAGES),
    keys("kuberouter", Map(&[keys("cni cniInstaller", IMAGE)])),
    keys("windows", Map(&[keys("kubeproxy pause", IMAGE)])).since(&[(34, 0)]),
]);

const CHART: Shape = Map(&[
    keys("name chartname namespace", Text).that_are(Required),
    keys("version values", Text),
    keys("order", INTEGER),
    keys("timeout", Timeout),
    keys("forceUpgrade", Bool).since(&[(28, 14), (29, 9), (30, 5)]),
]);

const REPOSITORY: Shape = Map(&[
    keys("name url", Text).that_are(Required),
    keys("caFile certFile keyfile username password", Text),
    keys("insecure", Bool),
]);

const HELM: Shape = Map(&[
    keys("charts", List(&CHART)),
    keys("repositories", List(&REPOSITORY)),
    keys("concurrencyLevel", INTEGER),
]);

const EXTENSIONS: Shape = Map(&[
    keys("helm", HELM),
    keys(
        "storage",
        Map(&[
            keys("type", Text),
            keys("create_default_storage_class", Bool),
        ]),
    ),
]);

const KONNECTIVITY: Shape = Map(&[
    keys("adminPort agentPort", PORT),
    keys("externalAddress", Text).since(&[(31, 13), (32, 10), (33, 6)]),
]);

const GATED: Shape = OneOf(&[
    "kube-apiserver",
    "kube-controller-manager",
    "kube-proxy",
    "kube-scheduler",
    "kubelet",
]);

const FEATURE_GATE: Shape = Map(&[
    keys("name", Text).that_are(Required),
    keys("enabled", Bool),
    keys("components", List(&GATED)),
]);

const WORKER_PROFILE: Shape = Map(&[
    keys("name", Text).that_are(Required),
    keys("values", kubelet::CONFIGURATION),
]);

const USERS: Shape = Map(&[keys(
    "etcdUser kineUser konnectivityUser kubeAPIserverUser kubeSchedulerUser",
    Text,
)]);

/// k0s passes over `podSecurityPolicy`, which older files have.
pub(super) const SPEC: Shape = Map(&[
    keys("api", API),
    keys("controllerManager scheduler", Map(&[EXTRA_ARGS, RAW_ARGS])),
    keys("extensions", EXTENSIONS),
    keys("featureGates", List(&FEATURE_GATE)),
    keys("images", IMAGES),
    keys("installConfig", Map(&[keys("users", USERS)])),
    keys("konnectivity", KONNECTIVITY),
    keys("metricsServer", Map(&[PATCHES])).since(&[(36, 0)]),
    keys("network", NETWORK),
    keys("podSecurityPolicy", Any),
    keys("storage", STORAGE),
    keys("telemetry", Map(&[keys("enabled", Bool)])),
    keys("workerProfiles", List(&WORKER_PROFILE)),
]);

pub(super) const DOCUMENT: Shape = Map(&[
    keys("apiVersion kind", Text),
    keys("metadata status", Any),
    keys("spec", SPEC),
]);
