//! Going back to a backup, against building the cluster again.

use crate::harness::Lab;
use crate::{measure, ratio, timed, traffic};

/// A rebuild makes a new CA and leaves no workload, so each round has its own backup.
pub fn against_rebuild() {
    let lab = Lab::cluster("bench-restore", 3, 3);
    lab.create();
    let round = |run| {
        let archive = format!("backup-{run}.tar.gz");
        lab.fetch_kubeconfig();
        traffic::deploy(&lab, include_str!("../services.yaml"));
        lab.muster(&["backup", "-o", &archive]).ok();
        let restore = timed(|| lab.muster(&["restore", "--force", &archive]));
        [restore, timed(|| lab.muster(&["rebuild", "--force"]))]
    };
    let title = "Three controllers and three workers, with six pods";
    let [restore, rebuild] = measure(title, 3, ["restore, s", "rebuild, s"], round);
    ratio("times as fast", rebuild / restore);
}
