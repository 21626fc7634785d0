//! The keys of a worker profile's `values`: those of the kubelet's configuration, up to v1.37.

use super::Shape::{
    self, Any, Bool, Duration, Integer, Map, MapOf, Number, OneOf, Quantity, Text, Threshold,
};
use super::{INTEGER, PORT_OR_ZERO, TEXTS, keys};

const SWITCHES: &str = "cgroupsPerQOS cpuCFSQuota enableContentionProfiling enableControllerAttachDetach \
    enableDebugFlagsHandler enableDebuggingHandlers enableProfilingHandler enableServer \
    enableSystemLogHandler enableSystemLogQuery failCgroupV1 failSwapOn kernelMemcgNotification \
    localStorageCapacityIsolation makeIPTablesUtilChains mergeDefaultEvictionSettings \
    protectKernelDefaults registerNode rotateCertificates runOnce seccompDefault serializeImagePulls \
    serverTLSBootstrap singleProcessOOMKill";

const WORDS: &str = "address apiVersion cgroupRoot clusterDomain \
    configMapAndSecretChangeDetectionStrategy containerRuntimeEndpoint \
    contentType healthzBindAddress imagePullCredentialsVerificationPolicy \
    imageServiceEndpoint kind kubeReservedCgroup kubeletCgroups \
    memoryReservationPolicy podCIDR podLogsDir providerID reservedSystemCPUs resolvConf \
    showHiddenMetricsForVersion staticPodPath staticPodURL systemCgroups systemReservedCgroup \
    tlsCertFile tlsMinVersion tlsPrivateKeyFile volumePluginDir";

const DURATIONS: &str = "containerLogMonitorInterval cpuCFSQuotaPeriod cpuManagerReconcilePeriod \
    evictionPressureTransitionPeriod fileCheckFrequency httpCheckFrequency imageMaximumGCAge \
    imageMinimumGCAge nodeStatusReportFrequency nodeStatusUpdateFrequency runtimeRequestTimeout \
    shutdownGracePeriod shutdownGracePeriodCriticalPods streamingConnectionIdleTimeout syncFrequency \
    volumeStatsAggPeriod";

const COUNTS: &str = "containerLogMaxFiles containerLogMaxWorkers eventBurst eventRecordQPS kubeAPIBurst \
    kubeAPIQPS maxOpenFiles maxParallelImagePulls maxPods nodeLeaseDurationSeconds podsPerCore \
    registryBurst registryPullQPS";

const INTEGERS: &str = "evictionMaxPodGracePeriod iptablesDropBit iptablesMasqueradeBit \
    nodeStatusMaxImages oomScoreAdj podPidsLimit";

const LISTS: &str = "allowedUnsafeSysctls clusterDNS enforceNodeAllocatable \
    preloadedImagesVerificationAllowlist tlsCipherSuites";

const MAPS: &str = "cpuManagerPolicyOptions qosReserved topologyManagerPolicyOptions";

const SIGNALS: &str = "allocatableMemory.available containerfs.available containerfs.inodesFree \
    imagefs.available imagefs.inodesFree memory.available nodefs.available nodefs.inodesFree pid.available";

pub(super) const THRESHOLDS: Shape = Map(&[keys(SIGNALS, Threshold)]);
pub(super) const GRACE_PERIODS: Shape = Map(&[keys(SIGNALS, Duration)]);
pub(super) const RESERVATION: Shape = Map(&[keys("cpu ephemeral-storage memory pid", Quantity)]);
pub(super) const CGROUP_DRIVER: Shape = OneOf(&["cgroupfs", "systemd"]);
pub(super) const CPU_POLICY: Shape = OneOf(&["none", "static"]);
pub(super) const MEMORY_POLICY: Shape = OneOf(&["None", "Static"]);
pub(super) const HAIRPIN_MODE: Shape = OneOf(&["hairpin-veth", "none", "promiscuous-bridge"]);
pub(super) const TOPOLOGY_POLICY: Shape =
    OneOf(&["best-effort", "none", "restricted", "single-numa-node"]);
pub(super) const TOPOLOGY_SCOPE: Shape = OneOf(&["container", "pod"]);

const SECTIONS: &str = "authentication authorization crashLoopBackOff logging memorySwap \
    registerWithTaints reservedMemory shutdownGracePeriodByPodPriority staticPodURLHeader \
    tlsCurvePreferences tracing userNamespaces";

pub(super) const CONFIGURATION: Shape = Map(&[
    keys(SWITCHES, Bool),
    keys(WORDS, Text),
    keys(DURATIONS, Duration),
    keys(COUNTS, Integer(0, i32::MAX as i64)),
    keys(INTEGERS, INTEGER),
    keys("healthzPort port readOnlyPort", PORT_OR_ZERO),
    keys(
        "imageGCHighThresholdPercent imageGCLowThresholdPercent",
        Integer(0, 100),
    ),
    keys("memoryThrottlingFactor", Number),
    keys("cgroupDriver", CGROUP_DRIVER),
    keys("containerLogMaxSize", Quantity),
    keys("cpuManagerPolicy", CPU_POLICY),
    keys(
        "evictionHard evictionMinimumReclaim evictionSoft",
        THRESHOLDS,
    ),
    keys("evictionSoftGracePeriod", GRACE_PERIODS),
    keys("hairpinMode", HAIRPIN_MODE),
    keys("kubeReserved systemReserved", RESERVATION),
    keys("memoryManagerPolicy", MEMORY_POLICY),
    keys("topologyManagerPolicy", TOPOLOGY_POLICY),
    keys("topologyManagerScope", TOPOLOGY_SCOPE),
    keys(LISTS, TEXTS),
    keys(MAPS, MapOf(&Text)),
    keys("defaultPodSysctls", MapOf(&Text)).since(&[(37, 0)]),
    keys("featureGates", MapOf(&Bool)),
    keys(SECTIONS, Any),
]);
