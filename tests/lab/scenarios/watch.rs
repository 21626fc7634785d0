//! Observers that sample the cluster while something is done to it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::harness::Net;

/// Every value that `sample` gave while `action` ran.
pub fn during<T: Send>(sample: impl Fn() -> Option<T> + Sync, action: impl FnOnce()) -> Vec<T> {
    struct Finish<'a>(&'a AtomicBool);
    impl Drop for Finish<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let sampler = scope.spawn(|| {
            let mut samples = Vec::new();
            while !done.load(Ordering::Relaxed) {
                samples.extend(sample());
                std::thread::sleep(Duration::from_millis(300));
            }
            samples
        });
        let finish = Finish(&done);
        action();
        drop(finish);
        sampler.join().unwrap()
    })
}

/// The fewest of the three controllers that were ready at once.
pub fn fewest_ready(net: &Net, action: impl FnOnce()) -> usize {
    let is_ready = |host: &usize| net.request(*host, "GET", "/readyz", None).is_some();
    // One pass can see a controller just before it is ready and the next just after it stops.
    let pass = || (1..=3).filter(is_ready).count();
    during(
        || {
            Some(
                Some(pass())
                    .filter(|ready| *ready >= 2)
                    .unwrap_or_else(pass),
            )
        },
        action,
    )
    .into_iter()
    .min()
    .unwrap()
}

/// The fewest pods of the workload that were Ready and not terminating at once.
pub fn fewest_pods(net: &Net, action: impl FnOnce()) -> usize {
    let serving = |pod: &&Value| {
        pod["metadata"]["deletionTimestamp"].is_null()
            && pod["status"]["containerStatuses"][0]["ready"] == true
    };
    let sample = || {
        let pods = (1..=3)
            .find_map(|host| net.request(host, "GET", "/api/v1/namespaces/default/pods", None))?;
        Some(
            serde_json::from_str::<Value>(&pods).ok()?["items"]
                .as_array()?
                .iter()
                .filter(serving)
                .count(),
        )
    };
    during(sample, action).into_iter().min().unwrap()
}

/// The longest that a client writing through `controllers` went without success.
pub fn longest_outage(net: &Net, controllers: &[usize], action: impl FnOnce()) -> Duration {
    let began = Instant::now();
    let write = || {
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "beat"}, "data": {"at": format!("{:?}", began.elapsed())}});
        let path = "/api/v1/namespaces/default/configmaps/beat?fieldManager=test";
        controllers
            .iter()
            .find_map(|host| net.request(*host, "PATCH", path, Some(&map)))
            .map(|_| Instant::now())
    };
    let times = [vec![began], during(write, action), vec![Instant::now()]].concat();
    times
        .windows(2)
        .map(|pair| pair[1] - pair[0])
        .max()
        .unwrap()
}
