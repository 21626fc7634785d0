//! The keys of a worker profile's `values`: those of the kubelet's configuration, up to v1.37.

use super::Shape::{self, Any, Bool, Duration, Integer, Map, MapOf, Number, Text};
use super::{INTEGER, PORT_OR_ZERO, TEXTS, keys};

const SWITCHES: &str = "cgroupsPerQOS cpuCFSQuota enableContentionProfiling enableControllerAttachDetach \
    enableDebugFlagsHandler enableDebuggingHandlers enableProfilingHandler enableServer \
    enableSystemLogHandler enableSystemLogQuery failCgroupV1 failSwapOn kernelMemcgNotification \
    localStorageCapacityIsolation makeIPTablesUtilChains mergeDefaultEvictionSettings \
    protectKernelDefaults registerNode rotateCertificates runOnce seccompDefault serializeImagePulls \
    serverTLSBootstrap singleProcessOOMKill";

const WORDS: &str = "address apiVersion cgroupDriver cgroupRoot clusterDomain \
    configMapAndSecretChangeDetectionStrategy containerLogMaxSize containerRuntimeEndpoint \
    contentType cpuManagerPolicy hairpinMode healthzBindAddress imagePullCredentialsVerificationPolicy \
    imageServiceEndpoint kind kubeReservedCgroup kubeletCgroups memoryManagerPolicy \
    memoryReservationPolicy podCIDR podLogsDir providerID reservedSystemCPUs resolvConf \
    showHiddenMetricsForVersion staticPodPath staticPodURL systemCgroups systemReservedCgroup \
    tlsCertFile tlsMinVersion tlsPrivateKeyFile topologyManagerPolicy topologyManagerScope volumePluginDir";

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

const MAPS: &str = "cpuManagerPolicyOptions evictionHard evictionMinimumReclaim evictionSoft \
    evictionSoftGracePeriod kubeReserved qosReserved systemReserved topologyManagerPolicyOptions";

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
    keys(LISTS, TEXTS),
    keys(MAPS, MapOf(&Text)),
    keys("defaultPodSysctls", MapOf(&Text)).since(&[(37, 0)]),
    keys("featureGates", MapOf(&Bool)),
    keys(SECTIONS, Any),
]);
