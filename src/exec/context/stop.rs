//! Ctrl-C, SIGTERM and `--timeout`.

use tokio::sync::watch;

/// A request to stop, which each step honours as soon as it is safe to.
#[derive(Clone, Default)]
pub struct Stop(watch::Sender<bool>);

impl Stop {
    pub fn request(&self) {
        self.0.send_replace(true);
    }

    pub fn is_requested(&self) -> bool {
        *self.0.borrow()
    }

    /// Runs `work`, which must be safe to abandon. `None` if a stop is requested before it ends.
    pub async fn unless_requested<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut requests = self.0.subscribe();
        tokio::select! {
            biased;
            _ = requests.wait_for(|requested| *requested) => None,
            result = work => Some(result),
        }
    }
}
