//! A kept object as a new cluster can take it: with all that people and controllers gave it, and
//! without what the old API server filled in.

use serde_json::{Value, json};

use super::ownership::was_set;
use crate::k0s::config::merge;
use crate::k8s::objects::ObjectId;

/// The requests that restore one object, in order.
pub struct Portable {
    pub object: Value,
    /// To try if `object` is refused as invalid.
    pub fallback: Option<Value>,
    /// For the `status` subresource.
    pub status: Option<Value>,
    /// A merge patch, which gives each field back to its manager.
    pub finish: Value,
}

fn identity() -> Value {
    json!({"uid": null, "resourceVersion": null})
}

/// Marks that a claim and a volume are bound. With them, a claim would be taken for lost.
fn unbind(object: &mut Value) {
    let marks = json!({"pv.kubernetes.io/bind-completed": null, "pv.kubernetes.io/bound-by-controller": null});
    merge(object, &json!({"metadata": {"annotations": marks}}));
    if let Some(claim) = object.pointer_mut("/spec/claimRef") {
        merge(claim, &identity());
    }
}

/// A Service keeps its addresses if the new cluster has them to give.
fn without_addresses(service: &Value, saved: &Value) -> Value {
    let mut service = service.clone();
    if service["spec"]["clusterIP"] != "None" && !was_set(saved, "/f:spec/f:clusterIP") {
        merge(
            &mut service["spec"],
            &json!({"clusterIP": null, "clusterIPs": null}),
        );
    }
    if !was_set(saved, "/f:spec/f:ipFamilies") {
        merge(&mut service["spec"], &json!({"ipFamilies": null}));
    }
    service
}

fn has_finished(job: &Value) -> bool {
    let mut conditions = job["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| {
        condition["status"] == "True"
            && (condition["type"] == "Complete" || condition["type"] == "Failed")
    })
}

impl Portable {
    fn job(&mut self, saved: &Value) {
        if saved["spec"]["manualSelector"] != true {
            let labels = json!({"labels": {"controller-uid": null, "batch.kubernetes.io/controller-uid": null}});
            let spec = json!({"selector": null, "template": {"metadata": labels}});
            merge(&mut self.object, &json!({"metadata": labels, "spec": spec}));
        }
        // It is held until its status says that it has run.
        if has_finished(saved) {
            self.object["spec"]["suspend"] = true.into();
            self.status = Some(saved["status"].clone());
            self.finish["spec"] = json!({"suspend": saved["spec"]["suspend"]});
        }
    }

    /// Owner references are left out, as the owners have new UIDs.
    pub fn of(saved: &Value) -> Self {
        let mut object = saved.clone();
        let stale = json!({
            "generation": null,
            "creationTimestamp": null,
            "deletionTimestamp": null,
            "deletionGracePeriodSeconds": null,
            "managedFields": null,
            "ownerReferences": null,
        });
        merge(&mut object, &json!({"status": null, "metadata": stale}));
        merge(&mut object["metadata"], &identity());
        let finish = json!({"metadata": {"managedFields": saved["metadata"]["managedFields"]}});
        let mut portable = Self {
            object,
            fallback: None,
            status: None,
            finish,
        };

        let id = ObjectId::of(saved);
        let object = &mut portable.object;
        match (id.group(), id.kind.as_str()) {
            ("", "PersistentVolume" | "PersistentVolumeClaim") => unbind(object),
            ("", "Service") => portable.fallback = Some(without_addresses(object, saved)),
            ("", "Pod") => {
                merge(&mut object["spec"], &json!({"ephemeralContainers": null}));
                if !was_set(saved, "/f:spec/f:nodeName") {
                    merge(&mut object["spec"], &json!({"nodeName": null}));
                }
            }
            // The token names the old account's UID, so a new one has to be issued.
            ("", "Secret") if saved["type"] == "kubernetes.io/service-account-token" => {
                let annotations = json!({"kubernetes.io/service-account.uid": null});
                let data = json!({"token": null, "ca.crt": null});
                merge(
                    object,
                    &json!({"metadata": {"annotations": annotations}, "data": data}),
                );
            }
            ("batch", "Job") => portable.job(saved),
            // An operator may hold in a status what it cannot work out again.
            _ if id.is_custom() && saved["status"].is_object() => {
                object["status"] = saved["status"].clone();
                portable.status = Some(saved["status"].clone());
            }
            _ => {}
        }
        portable
    }
}
