//! Makes the new CAs of a rotation from a controller's present ones.

use super::answers::ask;
use crate::facts::authority::{CaPhase, CaRotation, PkiFiles, TOKEN_KEY, TOKEN_PUBLIC_KEY, key_of};
use crate::facts::{Cause, Known};
use crate::host::{Machine, Op, answer};
use crate::pki::{self, Key, PkiError};
use crate::plan::NewCas;

fn make(request: &NewCas, mut present: PkiFiles) -> Result<CaRotation, PkiError> {
    let mut new = PkiFiles::new();
    for (name, lifetime) in &request.lifetimes {
        let (old, validity) = (&present[*name], pki::validity(request.now, *lifetime)?);
        let certificate = if request.keeps_keys {
            pki::extend(old, &Key::parse(&present[&key_of(name)])?, validity)?
        } else {
            let (certificate, key) = pki::replace(old, validity)?;
            new.insert(key_of(name), key.pem);
            certificate
        };
        new.insert((*name).to_owned(), certificate);
    }
    if let Some(old) = present.get(TOKEN_PUBLIC_KEY) {
        let key = Key::replacing(old)?;
        new.insert(TOKEN_PUBLIC_KEY.to_owned(), key.public_pem()?);
        new.insert(TOKEN_KEY.to_owned(), key.pem);
    }
    present.retain(|name, _| !name.ends_with(".key"));
    Ok(CaRotation {
        phase: if request.keeps_keys {
            CaPhase::Extend
        } else {
            CaPhase::TrustBoth
        },
        old: present,
        new,
    })
}

/// The old private keys are read only where they are kept.
fn names_to_read(request: &NewCas) -> Vec<String> {
    let certificates = request.lifetimes.iter().map(|(name, _)| *name);
    let mut names = Vec::from_iter(certificates.clone().map(str::to_owned));
    if request.keeps_keys {
        names.extend(certificates.map(key_of));
    } else {
        names.push(TOKEN_PUBLIC_KEY.to_owned());
    }
    names
}

pub async fn of(machine: &dyn Machine, request: &NewCas) -> Known<CaRotation> {
    let names = names_to_read(request);
    let op = Op::Read(names.iter().map(|name| request.paths.pki(name)).collect());
    let read = ask(machine, &op, |said| {
        let texts = answer::texts(said);
        (texts.len() == names.len()).then_some(texts)
    });
    let made = match read.await {
        Ok(texts) => {
            let texts = texts.into_iter().map(|(_, text)| text);
            make(request, names.iter().cloned().zip(texts).collect())
                .map_err(|error| error.to_string())
        }
        Err(error) => Err(error.to_string()),
    };
    made.map_or_else(|cause| Known::Unknown(Cause::Failed(cause)), Known::Is)
}
