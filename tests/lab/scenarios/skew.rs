//! Two clusters of one controller each, on an old version.

use serde_json::json;

use crate::harness::{Lab, NEW, address};
use crate::runner::Suite;

pub fn suite() -> Suite {
    crate::suite!(set_up: a_skipped_minor_is_refused, a_host_of_another_cluster_is_refused)
}

fn set_up() -> Lab {
    let lab = Lab::boot("skew", &["controller", "controller"]);
    lab.use_version("v1.32.8+k0s.0");
    for host in 0..2 {
        lab.restoring_the_file(|| {
            lab.edit(|spec| spec["hosts"] = json!([spec["hosts"][host]]));
            lab.apply();
        });
    }
    lab
}

fn a_skipped_minor_is_refused(lab: &Lab) {
    let before = lab.snapshot();
    lab.restoring_the_file(|| {
        lab.edit(|spec| spec["hosts"].as_array_mut().unwrap().truncate(1));
        lab.use_version(NEW);
        lab.muster(&["apply"])
            .fails(&["skips a minor version", "newest v1.33 first"]);
    });
    assert_eq!(lab.snapshot(), before);
}

fn a_host_of_another_cluster_is_refused(lab: &Lab) {
    let before = lab.snapshot();
    lab.muster(&["apply"])
        .fails(&[&address(2), "belongs to another cluster"]);
    assert_eq!(lab.snapshot(), before);
}
