//! Drains of generated workloads, against a real API server, scheduler and controller manager. A
//! watch of the API shows whether spreads, budgets and the pods of other nodes came through whole.
//!
//! One lab controller serves all cases, and no kubelet runs. `DRAIN_CASES` is the number of cases
//! and `DRAIN_SEED` the first seed; with neither, a few chosen seeds run. `DRAIN_SIDE_BY_SIDE` is
//! how many run at once, and `TRANSCRIPT=1` prints every case as if it had failed.

mod case; // a seed to nodes, workloads and a rollout

mod objects; // a case to Kubernetes objects

mod client; // the test's own way to the API

mod control_plane; // the lab controller

mod record; // what the watches have said

mod pool; // a case in the cluster, and its kubelets

mod machine; // hosts that agree to everything

mod rollout; // the real planner and executor

mod judge; // a record to faults

mod sweep; // many cases, and their counts

mod on_a_lab_host {
    use super::{control_plane, sweep};
    use crate::inside::contract::lab_host::harness::{self, Lab, Ran};

    /// The variable that hands the lab's file to the process on the lab's network.
    const SPEC: &str = "DRAIN_LAB_SPEC";

    /// Boots a host, and runs this test again on the lab's network, where it can reach the API.
    fn run_in_lab() {
        let lab = Lab::cluster("drains", 1, 0);
        lab.edit(control_plane::tune);
        let (program, thread) = (std::env::current_exe().unwrap(), std::thread::current());
        let (program, test) = (program.to_str().unwrap(), thread.name().unwrap());
        let mut command = lab.lab(&["run", program, "--exact", test, "--nocapture"]);
        command.env(SPEC, lab.config.borrow().to_string());
        let ran = Ran::of(command.stdout(std::io::stdout()).spawn().unwrap());
        assert_eq!(ran.code, 0, "{}", ran.err);
    }

    #[test]
    fn generated_workloads_keep_their_spreads_budgets_and_neighbours() {
        let Ok(spec) = std::env::var(SPEC) else {
            return run_in_lab();
        };
        let spec = serde_json::from_str(&spec).unwrap();
        let endpoint = sweep::block_on(control_plane::create(&spec));
        sweep::run(&sweep::seeds(), &endpoint, harness::NEW).conclude();
    }
}
