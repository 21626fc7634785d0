//! The kubelet's command line, as its help gives it from v1.33 to v1.36.

use super::Shape::{AnyIp, Bool, Duration, List, MapOf, OneOf, Quantity, Text};
use super::kubelet::{
    CGROUP_DRIVER, CPU_POLICY, GRACE_PERIODS, HAIRPIN_MODE, MEMORY_POLICY, RESERVATION, THRESHOLDS,
    TOPOLOGY_POLICY, TOPOLOGY_SCOPE,
};
use super::{INTEGER, Keys, keys};

/// The minor versions whose flags are all listed here. Any other may have more.
pub(super) const LISTED: std::ops::RangeInclusive<u32> = 33..=36;

const SWITCHES: &str = "anonymous-auth authentication-token-webhook cgroups-per-qos contention-profiling \
    cpu-cfs-quota enable-controller-attach-detach enable-debugging-handlers enable-load-reader enable-server \
    exit-on-lock-contention experimental-allocatable-ignore-eviction fail-cgroupv1 fail-swap-on help \
    kernel-memcg-notification local-storage-capacity-isolation log-cadvisor-usage log-json-split-stream \
    log-text-split-stream make-iptables-util-chains protect-kernel-defaults register-node rotate-certificates \
    rotate-server-certificates runonce seccomp-default serialize-image-pulls storage-driver-secure";

const INTEGERS: &str = "application-metrics-count-limit container-log-max-files event-burst event-qps \
    eviction-max-pod-grace-period healthz-port image-gc-high-threshold image-gc-low-threshold kube-api-burst \
    kube-api-qps max-open-files max-pods maximum-dead-containers maximum-dead-containers-per-container \
    node-status-max-images oom-score-adj pod-max-pids pods-per-core port read-only-port registry-burst \
    registry-qps v";

const DURATIONS: &str = "authentication-token-webhook-cache-ttl authorization-webhook-cache-authorized-ttl \
    authorization-webhook-cache-unauthorized-ttl cpu-cfs-quota-period cpu-manager-reconcile-period \
    eviction-pressure-transition-period file-check-frequency global-housekeeping-interval \
    housekeeping-interval http-check-frequency log-flush-frequency minimum-container-ttl-duration \
    minimum-image-ttl-duration node-status-update-frequency runtime-request-timeout \
    storage-driver-buffer-duration streaming-connection-idle-timeout sync-frequency volume-stats-agg-period";

const OTHERS: &str = "address allowed-unsafe-sysctls authorization-mode boot-id-file bootstrap-kubeconfig \
    cert-dir cgroup-root client-ca-file cluster-domain config config-dir container-hints \
    container-runtime-endpoint containerd containerd-namespace cpu-manager-policy-options \
    enforce-node-allocatable event-storage-age-limit event-storage-event-limit experimental-mounter-path \
    healthz-bind-address hostname-override image-credential-provider-bin-dir image-credential-provider-config \
    image-service-endpoint kube-api-content-type kube-reserved-cgroup kubeconfig kubelet-cgroups lock-file \
    log-json-info-buffer-size log-text-info-buffer-size logging-format machine-id-file manifest-url \
    manifest-url-header node-labels pod-cidr pod-manifest-path provider-id qos-reserved register-with-taints \
    reserved-cpus reserved-memory resolv-conf root-dir runtime-cgroups storage-driver-db storage-driver-host \
    storage-driver-password storage-driver-table storage-driver-user system-cgroups system-reserved-cgroup \
    tls-cert-file tls-cipher-suites tls-min-version tls-private-key-file topology-manager-policy-options \
    version vmodule volume-plugin-dir";

pub(super) const FLAGS: &[Keys] = &[
    keys(SWITCHES, Bool),
    keys(INTEGERS, INTEGER),
    keys(DURATIONS, Duration),
    keys(OTHERS, Text),
    keys("cgroup-driver", CGROUP_DRIVER),
    keys("cloud-config", Text).until(34),
    keys("cloud-provider", Text).until(33),
    keys("cloud-provider", OneOf(&["external"])).since(&[(33, 0)]),
    keys("cluster-dns", List(&AnyIp)),
    keys("container-log-max-size", Quantity),
    keys("cpu-manager-policy", CPU_POLICY),
    keys(
        "eviction-hard eviction-minimum-reclaim eviction-soft",
        THRESHOLDS,
    ),
    keys("eviction-soft-grace-period", GRACE_PERIODS),
    keys("feature-gates", MapOf(&Bool)),
    keys("hairpin-mode", HAIRPIN_MODE),
    keys("kube-reserved system-reserved", RESERVATION),
    keys("memory-manager-policy", MEMORY_POLICY),
    keys("node-ip", List(&AnyIp)),
    keys("pod-infra-container-image", Text).until(35),
    keys("register-schedulable", Bool).until(34),
    keys("topology-manager-policy", TOPOLOGY_POLICY),
    keys("topology-manager-scope", TOPOLOGY_SCOPE),
];
