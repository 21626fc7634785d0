//! What a thousand manifests and five thousand files add to an apply with nothing to change.

use serde_json::json;

use crate::harness::application;
use crate::scale::light;
use crate::{measure, ratio, timed};

pub fn compare() {
    let lab = light("bench-many", 6, |_| String::new());
    let apply = || timed(|| lab.muster(&["apply"]));
    let [none] = measure("Nothing to change, 6 hosts", ["muster apply, s"], |_| {
        [apply()]
    });

    for number in 0..5000 {
        let directory = lab.path(&format!("site/{}", number / 100));
        std::fs::create_dir_all(&directory).unwrap();
        let text = format!("page {number}\n").repeat(100);
        std::fs::write(format!("{directory}/{number}.txt"), text).unwrap();
    }
    lab.add_file([2], json!({"src": "site", "dstDir": "/srv/site"}));
    println!("\nSending 5,000 files, once: {:.1} s", apply());
    lab.set_manifests((0..250).flat_map(application).collect());
    println!("Applying 1,000 manifests, once: {:.1} s", apply());
    lab.assert_converged();
    let title = "Nothing to change, with 1,000 manifests and 5,000 files";
    let [many] = measure(title, ["muster apply, s"], |_| [apply()]);
    ratio("times as long as with none", many / none);
}
