//! Drains of generated workloads, against a real API server, scheduler and controller manager. A
//! watch of the API shows whether spreads, budgets and the pods of other nodes came through whole.
//!
//! One lab controller serves all cases, and no kubelet runs. `DRAIN_CASES` is the number of cases
//! and `DRAIN_SEED` the first seed; with neither, a few chosen seeds run. `DRAIN_SIDE_BY_SIDE` is
//! how many run at once, and `TRANSCRIPT=1` prints every case as if it had failed.

mod case; // a seed to nodes, workloads and a rollout

mod objects; // a case to Kubernetes objects

mod client; // the test's own way to the API

mod record; // what the watches have said

mod pool; // a case in the cluster, and its kubelets

mod machine; // hosts that agree to everything

mod rollout; // the real planner and executor

mod judge; // a record to faults

mod sweep; // many cases, and their counts

mod on_a_lab_host {
    use std::sync::Arc;

    use serde_json::{Value, json};

    use super::case::PRIORITIES;
    use super::client::Client;
    use super::{objects, sweep};
    use crate::config::HostId;
    use crate::config::select::Selector;
    use crate::exec::Driver;
    use crate::facts::Endpoint;
    use crate::host::{self, Holder};
    use crate::inside::contract::lab_host::harness::{self, Lab, Ran};
    use crate::plan::{Apply, Approval, Command, Request};

    /// The variable that hands the lab's file to the process on the lab's network.
    const SPEC: &str = "DRAIN_LAB_SPEC";

    /// Lets the controllers keep up with many cases, and makes do without kubelets.
    fn tune(spec: &mut Value) {
        spec["hosts"][0]["environment"] = json!({"GOGC": "400"});
        let config = &mut spec["k0s"]["config"]["spec"];
        config["api"]["extraArgs"] = json!({
            "disable-admission-plugins": "ServiceAccount,TaintNodesByCondition",
            "enable-priority-and-fairness": "false",
        });
        config["scheduler"]["extraArgs"] = json!({"kube-api-qps": "500", "kube-api-burst": "1000"});
        config["controllerManager"]["extraArgs"] = json!({
            "kube-api-qps": "500",
            "kube-api-burst": "1000",
            "node-monitor-grace-period": "24h",
        });
    }

    /// Boots a host, and runs this test again on the lab's network, where it can reach the API.
    fn run_in_lab() {
        let lab = Lab::cluster("drains", 1, 0);
        lab.edit(tune);
        let (program, thread) = (std::env::current_exe().unwrap(), std::thread::current());
        let (program, test) = (program.to_str().unwrap(), thread.name().unwrap());
        let mut command = lab.lab(&["run", program, "--exact", test, "--nocapture"]);
        command.env(SPEC, lab.config.borrow().to_string());
        let ran = Ran::of(command.stdout(std::io::stdout()).spawn().unwrap());
        assert_eq!(ran.code, 0, "{}", ran.err);
    }

    /// Builds the lab's cluster, and returns the way to its API server.
    async fn create_cluster(spec: &Value) -> Endpoint {
        let cluster = crate::config::tests::cluster(spec);
        let machines = host::machines(&cluster.hosts);
        let driver = Driver::new(cluster, machines, Arc::new(|_| {}));
        let request = Request::on_all_hosts(Command::Apply(Apply::default()));
        let holder = Holder {
            run: crate::digest::nonce(),
            description: "generated drains".to_owned(),
        };
        let created = driver.run(&request, Approval::Unlimited, &holder).await;
        created.unwrap_or_else(|error| panic!("{}", crate::report::failure::text(&error)));
        let observed = driver.observe(&Selector::default()).await.unwrap();
        let endpoint = Endpoint {
            url: format!("https://{}:6443", harness::address(1)),
            ..observed
                .facts(HostId::at(0))
                .unwrap()
                .api_endpoint()
                .unwrap()
        };
        let client = Client::new(&endpoint);
        for class in PRIORITIES.map(objects::priority_class) {
            let path = "/apis/scheduling.k8s.io/v1/priorityclasses";
            client.create(path, &class).await;
        }
        endpoint
    }

    #[test]
    fn generated_workloads_keep_their_spreads_budgets_and_neighbours() {
        let Ok(spec) = std::env::var(SPEC) else {
            return run_in_lab();
        };
        let endpoint = sweep::block_on(create_cluster(&serde_json::from_str(&spec).unwrap()));
        sweep::run(&sweep::seeds(), &endpoint, harness::NEW).conclude();
    }
}
