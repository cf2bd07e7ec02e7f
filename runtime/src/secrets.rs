//! Tokens and sealed values. All derive from one key, so no token has to be stored to outlive a restart.

use std::{fs, path::Path};

use aes_gcm::{
    Aes256Gcm, Nonce,
    aead::{Aead, Payload},
};
use hmac::{Hmac, KeyInit, Mac};
use sar_protocols::{Code, Fault, OrFault};
use secrecy::SecretString;
use sha2::Sha256;
use subtle::ConstantTimeEq;

use crate::{DataDir, files};

const NONCE_BYTES: usize = 12;
const SECRET_BYTES: usize = 32;

pub struct Secrets {
    operator_token: String,
    master: Hmac<Sha256>,
}

impl Secrets {
    pub fn open(dir: &DataDir) -> Result<Self, Fault> {
        let master = read_or_create(&dir.private().join("master.key"))?;
        Ok(Self {
            operator_token: read_or_create(&dir.operator_token())?,
            master: Hmac::new_from_slice(master.as_bytes())
                .expect("HMAC takes a key of any length"),
        })
    }

    pub fn operator_token(&self) -> &str {
        &self.operator_token
    }

    pub fn is_operator(&self, token: &str) -> bool {
        token.as_bytes().ct_eq(self.operator_token.as_bytes()).into()
    }

    /// A token that proves `subject`, which must be fit for an HTTP header.
    pub fn sign(&self, subject: &str) -> String {
        format!("{subject}.{}", hex::encode(self.derive("token:", subject)))
    }

    pub fn verify<'a>(&self, token: &'a str) -> Option<&'a str> {
        let (subject, _) = token.rsplit_once('.')?;
        bool::from(self.sign(subject).as_bytes().ct_eq(token.as_bytes())).then_some(subject)
    }

    /// Encrypts `secret` so that it opens only under the same `id`.
    pub fn seal(&self, id: &str, secret: &str) -> Vec<u8> {
        let nonce = random::<NONCE_BYTES>();
        let payload = Payload { msg: secret.as_bytes(), aad: id.as_bytes() };
        let sealed =
            self.cipher().encrypt(&nonce.into(), payload).expect("a secret is under 64 GiB");
        [&nonce[..], &sealed].concat()
    }

    pub fn unseal(&self, id: &str, sealed: &[u8]) -> Option<SecretString> {
        let (nonce, msg) = sealed.split_first_chunk::<NONCE_BYTES>()?;
        let plain =
            self.cipher().decrypt(&Nonce::from(*nonce), Payload { msg, aad: id.as_bytes() });
        String::from_utf8(plain.ok()?).ok().map(Into::into)
    }

    fn cipher(&self) -> Aes256Gcm {
        Aes256Gcm::new(&self.derive("seal", "").into())
    }

    fn derive(&self, purpose: &str, subject: &str) -> [u8; 32] {
        self.master
            .clone()
            .chain_update(purpose)
            .chain_update(subject)
            .finalize()
            .into_bytes()
            .into()
    }
}

/// 128 random bits.
pub fn random_hex() -> String {
    hex::encode(random::<16>())
}

fn random<const BYTES: usize>() -> [u8; BYTES] {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).expect("Linux always has a random source");
    bytes
}

fn read_or_create(path: &Path) -> Result<String, Fault> {
    if !path.exists() {
        let secret = hex::encode(random::<SECRET_BYTES>());
        files::write_durably(path, secret.as_bytes())
            .or_fault(format_args!("write {}", path.display()))?;
    }
    let secret = fs::read_to_string(path).or_fault(format_args!("read {}", path.display()))?;
    if secret.trim().len() < 2 * SECRET_BYTES {
        return Err(Fault::new(
            Code::DataDirRefused,
            format!("{} is damaged", path.display()),
            "Restore it from a backup, or delete it to get a new one and add your gateways again.",
        ));
    }
    Ok(secret.trim().into())
}
