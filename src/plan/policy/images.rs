//! Whether a node has images, by the status of a pod with a container for each.

use super::pod_check::Sign;
use crate::k8s::resources::Pod;

/// The reasons that a container waits with for want of its image.
const LACKING: [&str; 6] = [
    "ErrImageNeverPull",
    "ErrImagePull",
    "ImageInspectError",
    "ImagePullBackOff",
    "InvalidImageName",
    "RegistryUnavailable",
];

/// A container that has ended, or could not be made, has had its image.
pub fn sign(pod: &Pod) -> Sign {
    let containers = &pod.status.container_statuses;
    let mut is_pending = containers.is_empty();
    let mut lacking = Vec::new();
    for container in containers {
        match &container.state.waiting {
            Some(waiting) if LACKING.contains(&waiting.reason.as_str()) => {
                lacking.push(format!("{} ({})", container.image, waiting.message));
            }
            Some(waiting) => is_pending |= waiting.reason == "ContainerCreating",
            None => {}
        }
    }
    if !lacking.is_empty() {
        Sign::Bad(lacking.join(", "))
    } else if is_pending {
        Sign::Pending(format!("{} to pull its images", pod.spec.node_name))
    } else {
        Sign::Good
    }
}
