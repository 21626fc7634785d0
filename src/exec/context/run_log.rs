//! What the history is to say of the run that is under way.

use tokio::sync::watch;

use crate::event::Event;
use crate::history::Record;

/// The lines of the run that is being recorded; none while no run is.
#[derive(Default)]
pub struct RunLog(pub watch::Sender<Vec<String>>);

impl RunLog {
    pub fn add(&self, record: impl FnOnce() -> Record) {
        self.0.send_if_modified(|lines| {
            let is_open = !lines.is_empty();
            if is_open {
                lines.push(record().to_line(lines.len()));
            }
            is_open
        });
    }

    pub fn take(&self, event: &Event) {
        match event {
            Event::Plan { plan } => self.add(|| Record::of_plan(plan)),
            Event::Host(result) => self.add(|| Record::of_host(result)),
            _ => {}
        }
    }
}
