//! What five thousand files take to send, and what they and a thousand manifests add to an apply with nothing to change.

use serde_json::json;

use crate::harness::{Lab, address, application};
use crate::scale::{light, steps};
use crate::{events, measure, ratio, ssh, start_of, timed};

/// Each round sends the files to a new directory. The last of them stays in the file.
fn first_send(lab: &Lab) {
    let columns = [
        "tar through ssh, s",
        "muster apply, s",
        "  staging, s",
        "  committing, s",
    ];
    let [tar, whole, staging, committing] =
        measure("First send of 5,000 files", 3, columns, |round| {
            let unpack = format!("mkdir /srv/tar{round} && tar -xC /srv/tar{round}");
            let pipe = format!("tar -c site | {} {} '{unpack}'", ssh(lab), address(2));
            let tar = timed(|| lab.run(&["sh", "-c", &pipe]));
            lab.edit_hosts([2], |host| host["files"] = json!([]));
            lab.muster(&["apply", "--prune"]).ok();
            lab.run(&["sync"]).ok();
            lab.add_file(
                [2],
                json!({"src": "site", "dstDir": format!("/srv/site{round}")}),
            );
            let events = events(lab.muster(&["apply", "-o", "json"]));
            [
                tar,
                events[events.len() - 1].0 - events[0].0,
                start_of(&events, "roll workers") - start_of(&events, "stage"),
                steps(&events)[0]["swap"],
            ]
        });
    ratio(
        "times tar, for the whole apply with its restart",
        whole / tar,
    );
    ratio(
        "times tar, for staging and committing",
        (staging + committing) / tar,
    );
}

pub fn compare() {
    let lab = light("bench-many", 6, |_| String::new());
    let apply = || timed(|| lab.muster(&["apply"]));
    let [none] = measure("Nothing to change, 6 hosts", 5, ["muster apply, s"], |_| {
        [apply()]
    });

    for number in 0..5000 {
        let directory = lab.path(&format!("site/{}", number / 100));
        std::fs::create_dir_all(&directory).unwrap();
        let text = format!("page {number}\n").repeat(100);
        std::fs::write(format!("{directory}/{number}.txt"), text).unwrap();
    }
    first_send(&lab);
    lab.set_manifests((0..250).flat_map(application).collect());
    println!("Applying 1,000 manifests, once: {:.1} s", apply());
    lab.assert_converged();
    let title = "Nothing to change, with 1,000 manifests and 5,000 files";
    let [many] = measure(title, 5, ["muster apply, s"], |_| [apply()]);
    ratio("times as long as with none", many / none);
}
