//! Every kind of finding: its code, its usual severity, what it means and what to do about it.
//! A code is stable once it is released. `docs/findings.md` is written from this table.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Severity;

macro_rules! codes {
    ($($name:ident: $severity:ident, $meaning:literal, $fix:literal;)*) => {
        /// A kind of finding.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(rename_all = "kebab-case")]
        pub enum Code { $(#[doc = $meaning] $name),* }

        impl Code {
            pub const ALL: &[Self] = &[$(Self::$name),*];

            pub fn severity(self) -> Severity {
                match self { $(Self::$name => Severity::$severity),* }
            }

            #[cfg(test)]
            pub fn meaning(self) -> &'static str {
                match self { $(Self::$name => $meaning),* }
            }

            /// For a finding that has no fix of its own.
            pub fn fix(self) -> &'static str {
                match self { $(Self::$name => $fix),* }
            }
        }
    };
}

impl Code {
    /// Those that `--allow` takes.
    pub fn consents() -> impl Iterator<Item = Self> {
        Self::ALL
            .iter()
            .copied()
            .filter(|code| code.severity() == Severity::NeedsConsent)
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

codes! {
    // Consents
    DeleteVolumes: NeedsConsent,
        "A host that is removed has a volume in k0s's directories.",
        "Move the data first, or annotate the claim `muster/delete-strategy=orphan` to keep its directory";
    StrandData: NeedsConsent,
        "A volume, or a directory that a pod writes to, stays on a host that is removed or renamed.",
        "Copy the data to a node that stays, and move the workload there first";
    StrandPods: NeedsConsent,
        "No node that stays can take a pod of a host that is removed or renamed.",
        "Add a node that can take it, or delete the workload first";
    StrandNodes: NeedsConsent,
        "A reset or a rebuild takes the controllers from nodes that the file does not list.",
        "List them in the file, or delete their Nodes if they are gone";
    InterruptWorkloads: NeedsConsent,
        "Containers stop under a workload that would stay up if its node were drained onto another.",
        "Add or uncordon a node that can take its pods, or repair this host first";
    BreakBudgets: NeedsConsent,
        "Containers stop under more pods than a disruption budget allows, and no eviction asks it.",
        "Add replicas on other nodes, or relax the budget";
    PreemptPods: NeedsConsent,
        "A pod has to move, and its replacement finds room only where the scheduler deletes a pod of a lower priority.",
        "Add a node, or make room on one";
    CutGracePeriod: NeedsConsent,
        "A pod stays on its `hostPath` through a reboot, and asks for longer to stop than the 90 s that a shutdown gives.",
        "Pin it to its node with a `nodeSelector`, so that it can be evicted and comes back";
    DeleteBarePods: NeedsConsent,
        "A drain deletes a pod that no controller replaces.",
        "Let it finish, or run it from a Deployment or a Job";
    UpgradeWithoutBackup: NeedsConsent,
        "The controllers get a new minor version, and k0s can take no backup that holds the cluster's data.",
        "Back the database up yourself first";
    UpgradeUnrehearsed: NeedsConsent,
        "The controllers get a new minor version, and it cannot be rehearsed on a copy of the data.",
        "Give one controller the memory and the disk, or try the upgrade on a copy of the cluster first";
    UpgradeOldEtcd: NeedsConsent,
        "The upgrade takes etcd to 3.6 from below 3.5.26, which can bring removed members back and stop the cluster.",
        "Upgrade to the newest v1.33 first, or list that under `spec.options.upgrade.via`";
    RemoveApis: NeedsConsent,
        "The new version no longer serves an API that clients have asked for.",
        "Move those clients to the API's successor, and restart the controllers to clear the count";
    DropEncryptionKey: NeedsConsent,
        "The API servers lose a key that stored objects may still be encrypted with.",
        "Write every object back first, as with `kubectl get secrets -A -o json | kubectl replace -f -`";
    ReplaceNewCa: NeedsConsent,
        "`rotate ca` would replace a CA that is less than a day old, and revoke the kubeconfigs that were made for it.",
        "If the last run failed at its end, `muster apply` does the rest";
    CertificatesOnly: NeedsConsent,
        "The cluster's data is in an SQL or NATS database, so k0s's backup holds only certificates.",
        "Back that database up with its own tools";
    WipeUnknownCluster: NeedsConsent,
        "A host that is reset has joined a cluster whose controllers the file does not list.",
        "Check the host's address, and list that cluster's controllers if they still exist";
    WipeUnknownVolumes: NeedsConsent,
        "The API is down, and a host that is reset has directories among k0s's that may be marked volumes.",
        "Bring the API back with `muster apply`, or name them with --keep";

    // The file and the command line
    UnsetVariable: Refused,
        "The command would write or run the empty text in place of a variable that is not set.",
        "Set it, write `${NAME-}` if empty is meant, or write `$$` for a dollar sign";
    Mistake: Refused,
        "The file has a value that k0s or the kubelet would reject.",
        "Correct the file";
    MistakeInUse: Warning,
        "The file has a mistake that the cluster runs with already.",
        "Correct the file when it suits you";
    FixedSetting: Refused,
        "A setting of k0s.yaml cannot change on a live cluster.",
        "`muster rebuild` makes a new cluster with the config's value, and keeps the objects that are annotated orphan";
    ImmutableSetting: Refused,
        "A setting cannot change on an installed host.",
        "Remove the host with `reset: true` and its old settings, then add it again";
    EditWithoutEffect: Blocked,
        "The file has a value that does not reach the running process.",
        "Remove what stands in its way, or take the value out of the file";
    UnknownSetting: Note,
        "muster does not know which hosts an edited setting concerns, so all restart.",
        "";
    SettingsUnknown: Refused,
        "A controller's k0s.yaml is missing or unreadable.",
        "Restore that file, or give `spec.k0s.config`";
    OldReading: Warning,
        "A controller runs without settings that k0sctl left out of its k0s.yaml.",
        "`muster restart` gives it the file's values";
    BadUpload: Refused,
        "An entry of `files` cannot be put on the host.",
        "Correct the entry";
    MissingInterface: Refused,
        "The `privateInterface` has no address on the host.",
        "Name another, or give `privateAddress`";
    AddressNotHeld: Refused,
        "A host would listen on an address that it does not have. It is a warning for a host that is left alone.",
        "Give the host that address first, or correct `privateAddress`";
    CannotMove: Refused,
        "A controller has a new address, and etcd cannot be told of it safely.",
        "Move one controller at a time, out of at least three";
    NodeNameKept: Note,
        "A Node keeps the name that it has joined with, which is not its host's.",
        "Say which of the two is meant, with `hostname`";
    ApiAddressDropped: Refused,
        "The controllers' certificates would lose the address that workers call.",
        "Give spec.api.address another address, or list this one in spec.api.sans";
    StaleProfile: Refused,
        "A worker would start with a worker profile that the controllers do not serve yet.",
        "Leave out --hosts, or select the controllers too";
    PodRangesSwapped: Refused,
        "k0s v1.36 would give the controller manager the two pod ranges in another order than the Nodes have them.",
        "Set `cluster-cidr` under spec.controllerManager.extraArgs to the present order";
    EncryptionKeyUnread: Refused,
        "An API server would have to read objects that are encrypted with a key which it lacks.",
        "Add the new key or provider last and apply, then move it first and apply again; drop an old one only after that";
    CannotRotate: Refused,
        "A key or a CA cannot be replaced safely in this cluster, or with these hosts.",
        "Put right what the message names, and run the same command again";
    KeyFileUnreadable: Refused,
        "The controllers' key for Secrets, or their record of the CAs, is missing or is not as muster wrote it.",
        "Copy that file from another controller, or from `pki` in a backup";
    KeysUnchanged: Blocked,
        "A change of keys takes every controller, and the run cannot work on all of them.",
        "Apply to all the controllers, once each of them answers";
    RotationUnfinished: Warning,
        "A change of keys has begun, and has not ended. It refuses a new host while the controllers are in different phases.",
        "Run the same command again";
    TokensKeepOldKey: Warning,
        "An immutable Secret has a service account token, which cannot be signed again, and stops working with the old key.",
        "Delete the Secret, and make it again";
    PodsKeepOldCa: Warning,
        "A pod that nothing would make again is not restarted for a new CA, and may lose the API.",
        "Delete it, and make it again";
    OldKeysInBackups: Note,
        "A backup holds the keys of its time, and the Secrets as they were stored then.",
        "Take a new backup afterwards, and delete the older ones if a key has leaked";
    OwnEncryption: Note,
        "The API servers have an encryption configuration of the user's, which muster leaves alone.",
        "Take `encryptSecrets` out of the file";
    AgeMissing: Warning,
        "A controller lacks the program that encrypts a backup for `backups.copy`, so it copies none.",
        "Install `age` there";
    KeepPathMissing: Refused,
        "No host has a path that --keep names.",
        "Correct the path, or leave it out";
    MistypedKeepMark: Refused,
        "An object that would be deleted has something like the annotation that keeps it.",
        "Annotate it `muster/delete-strategy=orphan` to keep it, or remove the mark; no label or other value keeps an object";
    RestartChangesVersion: Refused,
        "`restart` or `rotate` finds a host whose k0s version is not the file's.",
        "Upgrade with `muster apply`, or give --k0s-version the version that runs";
    NotInstalled: Blocked,
        "`restart` or `rotate` finds a host that is not in the cluster.",
        "Add it with `muster apply`, or leave it out with --hosts";

    // Hosts
    HostUnreachable: Refused,
        "A host that the command needs does not answer.",
        "Repair the host or the way to it";
    HostUnhealthy: Warning,
        "A selected host matches the file, and does not work. An apply waits for it last, and fails if it does not recover.",
        "Repair it, or give it `maintenance: true`";
    NodeMissing: Warning,
        "A host runs k0s, and its Node does not exist. An apply that does not restart it fails.",
        "Restart the host, which registers it again";
    HostSkipped: Note,
        "The run leaves a host alone, as the file or the command line says.",
        "";
    HostBlocked: Blocked,
        "A host's work is left out, as a fact that it needs is unknown.",
        "Fix the cause, and apply again";
    HostInMaintenance: Refused,
        "A reset or a rebuild needs a host that has `maintenance: true`.",
        "Take that key or the host out of the file";
    HostNotCleaned: Warning,
        "A host that is removed does not answer, so it keeps k0s and its keys.",
        "Wipe it before it comes back";
    NoSystemd: Refused,
        "A host does not run systemd.",
        "Use a distribution that does, as muster manages no other init system";
    OtherCluster: Refused,
        "A host belongs to another cluster than the file's controllers.",
        "Check its address. If that cluster is gone, reset the host with a config that lists no other";
    ClusterNotListed: Refused,
        "A cluster would be created while a host is, or may be, part of an existing one.",
        "List a controller of that cluster, bring them back with `muster restore`, or start over with `muster rebuild`";
    NoCluster: Refused,
        "The selected hosts have no cluster to join.",
        "Select a controller too";
    CaMissing: Refused,
        "A controller has the cluster's data, and lacks its CA.",
        "Put pki/ca.crt and pki/ca.key back, or discard the data with `muster reset`";
    SameMachine: Refused,
        "Two entries lead to one machine. It is a warning while neither changes.",
        "List each machine once";
    SharedName: Refused,
        "Two hosts have one name or machine ID. It is a warning for a host that is left alone.",
        "Give each its own, with `hostname` or in /etc/hostname and /etc/machine-id";
    ClockSkew: Refused,
        "A host's clock is off. It is a warning for a host that is left alone.",
        "Turn on time synchronisation";
    DiskFull: Refused,
        "A host has no room for its new files. It is a warning where only a disk of k0s's is full.",
        "Make room there";
    UnitOverridden: Refused,
        "A drop-in replaces the command line of k0s. It is a warning while the two agree.",
        "Remove that line";
    HalfReset: Refused,
        "A reset of a host was interrupted.",
        "Run the same `muster reset` or `muster rebuild` again to finish it";
    DamagedState: Refused,
        "muster's record of a host's files cannot be read.",
        "Follow \"Damaged state\" in the runbook";
    UnsafeWipe: Refused,
        "muster cannot tell what it may delete from a host.",
        "Clean this host by hand";
    PreflightFailed: Refused,
        "A host fails a preflight check.",
        "Fix the host, or skip the check with --skip-preflight";
    PreflightDoubt: Warning,
        "A preflight check has failed or could not be made, and the host may work all the same.",
        "Make sure that the host is fit";
    CertificateExpiring: Warning,
        "A certificate expires within 90 days, and this run does not renew it.",
        "Renew it";
    FileAbandoned: Warning,
        "A file is on a host, and no longer in the config.",
        "`--prune=files` deletes it";
    FileKept: Note,
        "`--prune` keeps a file that muster adopted, or that was marked orphan.",
        "Delete it by hand if it is to go";

    // The cluster
    ApiDown: Refused,
        "No API server is ready. It is a warning where the run starts the controllers first.",
        "See `muster status`. `muster restart --hosts controller` may bring the API back, and `muster recover` brings back a lost quorum";
    NodesUnknown: Blocked,
        "The Nodes cannot be listed. It is a warning in a reset.",
        "Fix the cause, and run the same command again";
    QuorumAtRisk: Refused,
        "A controller cannot be spared.",
        "Bring the controller that is down back first, or remove it with `reset: true`";
    EtcdFull: Refused,
        "etcd accepts no writes. It is a warning where only controllers restart.",
        "Run `muster etcd defrag`";
    UnlistedMember: Refused,
        "etcd has a member that the file does not list. `status` counts it as a fault. In a plan it is a warning, unless a reset would take a working quorum from it.",
        "List it in the file, with `reset: true` if it is to go";
    UnlistedNodes: Warning,
        "The cluster has nodes that the file does not list.",
        "List them in the file, or delete their Nodes if they are gone";
    WorkersLeftOut: Refused,
        "A controller is removed while workers that may depend on it are left out.",
        "Leave none out, by --hosts or for maintenance, so that they are moved first";
    WorkerBudgetSpent: Refused,
        "As many workers are down as may be unavailable at once.",
        "Repair or remove them, or raise `spec.options.concurrency.workerDisruptionCount`";
    Locked: Warning,
        "Another run holds the lock, so a plan may be out of date at once.",
        "Plan again when that run has ended";

    SplitBrain: Refused,
        "The controllers form two etcd clusters. It is a warning where a restore by muster tells which is stale, as `apply` then fences that one.",
        "Give the controllers of the stale side `reset: true`, and apply";
    NotHighlyAvailable: Warning,
        "Workers reach the API through only one of several controllers, and turn NotReady without it.",
        "Turn on `nodeLocalLoadBalancing`, or give `spec.api.externalAddress` a load balancer or a virtual IP";
    KubeconfigNamesOne: Note,
        "The kubeconfig names only one of several controllers.",
        "A virtual IP or `spec.api.externalAddress` would outlive it";

    // Health
    ServiceDown: Warning,
        "k0s does not run on a host that has joined the cluster.",
        "`muster apply` starts it";
    ComponentDown: Warning,
        "A program of k0s's is missing, frozen or keeps exiting.",
        "`muster logs` has its output, and `muster restart` starts it afresh";
    AddressLost: Warning,
        "The cluster knows a host by an address that it no longer has.",
        "`muster apply` moves it to its new address";
    DiskLow: Warning,
        "A disk of k0s's has less than a tenth of its space or its inodes left.",
        "Make room there";
    MemberCutOff: Warning,
        "A controller's etcd member runs, and is not part of the quorum.",
        "Check that the controllers reach each other on port 2380";
    QuorumLost: Warning,
        "etcd has no quorum, though no controller shows why.",
        "Check that the controllers reach each other on port 2380, and that the file lists them all; if most are gone for good, run `muster recover`";
    EtcdNearQuota: Warning,
        "etcd's database has reached 80% of its quota. From 90% the cluster is not healthy.",
        "Run `muster etcd defrag`, or raise its `quota-backend-bytes`";
    EtcdCorrupt: Warning,
        "etcd has found that a member's data differs from the others', and accepts no requests.",
        "`muster restore latest` goes back to the last backup";
    ApiUnready: Warning,
        "A controller's API server runs, and is not ready.",
        "`muster logs` has its output";
    ApiUnreachable: Warning,
        "Workers cannot connect to the API at the address that they have for it.",
        "Check the load balancer and the firewalls on the way";
    NoLeader: Warning,
        "No controller manager, or no scheduler, is at work.",
        "`muster logs` on the controllers has its output";
    LeaseStale: Warning,
        "A kubelet has missed two renewals of its Lease, so its Node is about to turn NotReady, or has.",
        "`muster logs` has its output, and `muster restart` starts it afresh";
    NodeNotReady: Warning,
        "A Node is not Ready, or its kubelet is short of disk, memory or process IDs.",
        "`kubectl describe node` says more";
    SystemPodDown: Warning,
        "A pod of one of k0s's own workloads cannot start, or has not been Ready for two minutes.",
        "`kubectl --namespace kube-system describe pod` says more";
    RunUnfinished: Warning,
        "A run has ended, and left an open change, a cordon, a detached pod or a join token.",
        "`muster apply` finishes it";
    NetworkHeld: Warning,
        "A run has set the network's DaemonSets to `OnDelete`, and some nodes may still have the old pods.",
        "`muster apply` replaces those, and gives the DaemonSets their strategy back";
    HealthUnknown: Warning,
        "The API does not give what it takes to judge the cluster's health.",
        "Fix the cause, and ask again";
    Settling: Note,
        "Something has just started, or a run is at work. `status --wait` waits for it.",
        "";

    // Rollouts
    HeldForCanaries: Note,
        "Work is left for the next apply, as `--canary` stops after the canaries.",
        "Apply again without --canary";
    RestartsAgain: Note,
        "A host restarts in a later round too.",
        "";
    NotDrained: Note,
        "A host restarts or runs a command with no drain.",
        "";
    RollbackUndrained: Warning,
        "An open change would be rolled back with no drain, which leaves its containers running.",
        "Find out why the pods cannot be listed";
    DrainForbidden: Refused,
        "The drain settings forbid evicting a pod.",
        "Move the pod, or change `spec.options.drain`";
    MistypedDrainWish: Refused,
        "A workload on a node that is drained has a value in its annotation `muster/drain` that muster does not know.",
        "Correct the annotation";
    BudgetBlocksDrain: Warning,
        "A disruption budget allows no eviction, so a drain may time out and stop the run.",
        "Relax the budget, unless an operator does that when the node is cordoned";
    PodDetached: Warning,
        "A run has taken a pod from its ReplicaSet to drain it, and has not yet evicted it or handed it back.",
        "If that run has died, a controller hands it back within a minute, and so does the next apply";
    NodeHeld: Note,
        "`muster drain` holds a node, which stays cordoned.",
        "`muster uncordon` puts it back into service";
    CannotHold: Refused,
        "`drain` or `uncordon` cannot work on a selected host.",
        "Leave it out with --hosts";
    CommandUnfinished: Blocked,
        "The command of an earlier maintenance run still runs on a host, or has not passed the pod check. A restart is refused while it runs.",
        "Wait for it; its output is in /var/lib/muster/command.log";
    RunResumed: Note,
        "An unfinished maintenance run has done a host already.",
        "`--resume=false` does every host again";
    StaleRun: Refused,
        "The same maintenance run was left unfinished more than six hours ago.",
        "Give --resume to skip the hosts that it has done, or --resume=false to do them again";

    // Versions and backups
    BinaryVersion: Refused,
        "A host's own k0s binary is missing, or is not of the file's version.",
        "Make the binary and `spec.k0s.version` agree";
    VersionUnknown: Warning,
        "The version of a local binary is not known until a host runs it.",
        "Set `spec.k0s.version` to see an upgrade in the plan";
    VersionSkew: Refused,
        "Kubernetes does not allow this step between versions.",
        "Upgrade the controllers first, and by one minor version at a time";
    HopUnavailable: Refused,
        "An upgrade goes through a version that muster cannot get.",
        "List that version under `spec.options.upgrade.via`, with its `k0sBinaryPath` if hosts cannot download it";
    HopBlocked: Refused,
        "Something has to be settled before an upgrade across several minor versions.",
        "Settle it in an apply with the cluster's present version first";
    NetworkRenewed: Note,
        "k0s may rewrite the network's DaemonSets, so muster replaces their pods itself.",
        "";
    DnsProlonged: Note,
        "k0s's CoreDNS exits at once when it is told to stop, so muster gives it a lame duck period.",
        "";
    RehearsalImpossible: Refused,
        "`plan --rehearse` finds no controller that can run a copy of the control plane.",
        "";
    Rehearsed: Note,
        "What a version has done on a copy of the data.",
        "";
    AutopilotActive: Warning,
        "k0s's Autopilot has a plan, or a schedule that makes plans, and changes versions on its own.",
        "Delete it with `kubectl delete plans.autopilot.k0sproject.io,updateconfigs.autopilot.k0sproject.io --all`";
    ApiUseUnknown: Warning,
        "Whether clients use APIs that an upgrade removes is not known.",
        "Look at the metric `apiserver_requested_deprecated_apis`";
    NoBackup: Warning,
        "k0s can take no backup of the data: on a schedule, or before an upgrade within a minor version, which can be rolled back.",
        "Back the database up yourself";
    BackupImpossible: Refused,
        "k0s can neither back up nor restore the data of an external database.",
        "Back that up with etcd's own tools";
    BackupFailing: Warning,
        "A controller's scheduled backups fail, or it has missed two. `status` counts it as a fault.",
        "Fix the cause, which `journalctl -u muster-backup` has in full; `muster apply` starts a timer that is stopped";
    BackupIncomplete: Refused,
        "`backup --verify` finds that an archive lacks something. It is a warning where the config has that file, or a kind cannot be read without a webhook.",
        "Take a new one with `muster backup`";
    BackupMismatch: Refused,
        "A backup does not fit the file. It is a warning where both leave the data to a database.",
        "Restore with the settings that the backup was taken with";
    ClusterExists: Refused,
        "`--restore-from` finds a cluster.",
        "`muster restore` puts it back to the backup, and wipes no worker";
    Fenced: Note,
        "A controller is stopped and kept from starting, and its data is saved as a backup. It is a warning where that backup could not be made.",
        "";
    HalfRestored: Refused,
        "A restore or a recovery has fenced the controllers, and was interrupted before it had started one.",
        "Run the same `muster restore` or `muster recover` again";
    NothingToRecover: Note,
        "`recover` finds a cluster that has its quorum.",
        "`muster status` says what else is wrong, and `muster apply` joins the controllers that are fenced";
    NoSurvivor: Refused,
        "`recover` finds no controller with data that etcd can read.",
        "`muster restore` brings the cluster back from a backup";
    WatchesBlind: Warning,
        "A restore has moved the revision back, so programs that were watching the API hear of no change.",
        "Restart them, as with `kubectl rollout restart`";
    KeptObjectsUnknown: Refused,
        "A rebuild cannot find all the objects that are marked to keep.",
        "Bring the API back with `muster apply`, or discard them with `muster reset`";

    // Objects and the dynamic configuration
    ObjectRejected: Refused,
        "The API would refuse a manifest or an edit.",
        "Correct it";
    ObjectsUnknown: Blocked,
        "Objects cannot be compared or pruned. It is a warning where nothing is asked of them.",
        "Fix the cause, and run the same command again";
    SettingInFile: Refused,
        "`config edit` changes a setting that k0s reads from k0s.yaml. It is a warning where k0s reads both.",
        "Make the change in `spec.k0s.config`, and apply";
    WorkersNeedRestart: Warning,
        "Workers get a setting only when they start.",
        "`muster restart` gets it to them";
    StaysDynamic: Warning,
        "The controllers use a dynamic configuration, and the file does not say so.",
        "Say `dynamicConfig: true` in the file";
    SettingsDiffer: Warning,
        "The dynamic configuration differs from the file, and this run leaves it so. It counts as drift.",
        "Apply to every host";
    SettingsAbandoned: Warning,
        "The dynamic configuration has settings or charts that have left the file. They count as drift.",
        "`--prune=objects` removes them, and uninstalls the charts";
    EditBeforeUpgrade: Refused,
        "A new minor version would start before the dynamic configuration fits it.",
        "Apply that edit first, with --k0s-version at the present version";
    NotReconciled: Blocked,
        "k0s does not follow the dynamic configuration as it is. It is a warning in a run on some hosts.",
        "Correct the setting, in the file or with `muster config edit`";
    ChartFailed: Blocked,
        "Helm has failed with a chart. It is a warning in a run on some hosts.",
        "Correct the chart's entry, and apply";
    ChartsUnknown: Warning,
        "The state of the charts is not known.",
        "Look at the Charts in kube-system";

    // During a run
    PodFallback: Warning,
        "A pod could not be moved as planned, and meets another fate that the plan has shown.",
        "Make room for a second copy before the next run";
    SpreadLost: Warning,
        "A workload that was on several nodes has all its pods on one after a drain.",
        "Evict one of its pods, or give it a topology spread constraint";
    ImagesUnchecked: Warning,
        "A node could not be asked for the new version's images, as no pod was admitted there.",
        "Make room for one more pod, or let kube-system run Jobs";
    TrafficUnproven: Warning,
        "Traffic between a node and the others could not be shown before its network pods were replaced either.",
        "Check that its pods reach those of other nodes";
    PodCheckSkipped: Warning,
        "The pod check could not start a new pod, before the change either.",
        "Find out why the node starts no probe pod";
    ContainersLost: Warning,
        "Containers have ended in a restart that they should have survived. The remaining hosts are drained in full.",
        "Read the pods' events. `--full-drain` moves them first";
    ExitStatusLost: Warning,
        "A pod that runs once has ended while its runtime was away. It counts as failed, and its Job may run it again.",
        "Check that running it twice did no harm";
    SlowRestart: Warning,
        "A host was not back in time to keep its Node Ready. It was rolled back, and is drained and tried again.",
        "Read its journal for what k0s waits for when it starts";
    SlowDetach: Warning,
        "Volumes have not detached from a drained node in time.",
        "Look at the VolumeAttachments";
    WorkloadNotBack: Blocked,
        "A workload that a run has disturbed does not have its pods back. It is a warning where a consent covers that.",
        "Find out why its pods do not become Ready";
    RollbackTrouble: Warning,
        "Something went against an open change or its rollback. The run's result says what became of the host.",
        "Read the run's result";
    CleanupIncomplete: Warning,
        "A run has left a staged file, a token, a probe pod or a cordon behind.",
        "Apply again, which removes it";
    HistoryNotWritten: Warning,
        "A run is missing from a controller's history.",
        "Make room in /var/lib/muster there";
    CopiesSetAside: Warning,
        "A rebuild has two different copies of a kept object, and saves the one that it does not restore.",
        "Compare them, and delete that file";
}
