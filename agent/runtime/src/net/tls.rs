//! TLS for listeners and for calls. Each direction is plain unless its files are named.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueHint};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        RootCertStore, ServerConfig,
        crypto::ring,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
        server::WebPkiClientVerifier,
    },
};

use crate::platform::read_small_file;

/// For a program that makes calls.
#[derive(Args, Clone, Debug, Default, PartialEq)]
pub struct ClientTls {
    /// Call others with TLS, trusting the authorities in this PEM file
    #[arg(long, value_name = "FILE", env = "FRAMEWARDEN_TLS_CA", global = true)]
    #[arg(value_hint = ValueHint::FilePath)]
    pub tls_ca: Option<PathBuf>,

    /// Our certificate chain, in PEM. A listener that has one speaks only TLS
    #[arg(long, value_name = "FILE", env = "FRAMEWARDEN_TLS_CERT", global = true)]
    #[arg(value_hint = ValueHint::FilePath)]
    tls_cert: Option<PathBuf>,

    /// Its private key, in PEM
    #[arg(long, value_name = "FILE", env = "FRAMEWARDEN_TLS_KEY", global = true)]
    #[arg(value_hint = ValueHint::FilePath)]
    tls_key: Option<PathBuf>,
}

/// For a program that also listens.
#[derive(Args, Clone, Debug, Default, PartialEq)]
pub struct Tls {
    #[command(flatten)]
    pub client: ClientTls,

    /// Require of every caller a certificate from the authorities in this PEM file
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    tls_client_ca: Option<PathBuf>,
}

/// In PEM.
pub struct ClientFiles {
    pub authorities: Vec<u8>,
    /// Our chain, and its key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

impl ClientTls {
    /// `None` if calls are plain. The files are parsed here, since an error on the first call could
    /// not name them.
    pub fn read(&self) -> Result<Option<ClientFiles>> {
        let Some(authorities) = &self.tls_ca else { return Ok(None) };
        certificates(authorities)?;
        let mut files = ClientFiles { authorities: read_small_file(authorities)?, identity: None };
        if let Some((chain, key)) = self.identity()? {
            certificates(chain).and(private_key(key))?;
            files.identity = Some((read_small_file(chain)?, read_small_file(key)?));
        }
        Ok(Some(files))
    }

    /// The same trust with no certificate, for a user who cannot read our key.
    pub fn anonymous(self) -> Self {
        Self { tls_ca: self.tls_ca, ..Self::default() }
    }

    /// Gives these settings to the commands that a child process runs.
    pub fn variables(self) -> impl Iterator<Item = (String, String)> {
        let files = [("CA", self.tls_ca), ("CERT", self.tls_cert), ("KEY", self.tls_key)];
        files.into_iter().filter_map(|(name, file)| {
            let file = std::path::absolute(file?).ok()?;
            Some((format!("FRAMEWARDEN_TLS_{name}"), file.to_string_lossy().into()))
        })
    }

    fn identity(&self) -> Result<Option<(&Path, &Path)>> {
        match (&self.tls_cert, &self.tls_key) {
            (Some(chain), Some(key)) => Ok(Some((chain, key))),
            (None, None) => Ok(None),
            _ => bail!("tls-cert and tls-key go together; set both or neither"),
        }
    }
}

impl Tls {
    /// What it takes to call this program's own listener.
    pub fn towards_self(&self) -> ClientTls {
        let authorities = self.client.tls_ca.as_ref().or(self.tls_client_ca.as_ref());
        match &self.client.tls_cert {
            Some(_) => ClientTls { tls_ca: authorities.cloned(), ..self.client.clone() },
            None => ClientTls::default(),
        }
    }

    pub fn acceptor(&self) -> Result<Option<TlsAcceptor>> {
        let Some((chain, key)) = self.client.identity()? else {
            ensure!(self.tls_client_ca.is_none(), "tls-client-ca needs tls-cert and tls-key");
            return Ok(None);
        };
        let provider = crypto();
        let callers = match &self.tls_client_ca {
            Some(authorities) => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(certificates(authorities)?);
                let verifier =
                    WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
                        .build();
                verifier.with_context(|| format!("cannot trust {}", authorities.display()))?
            }
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(callers)
            .with_single_cert(certificates(chain)?, private_key(key)?)
            .with_context(|| format!("cannot use {} with {}", chain.display(), key.display()))?;
        config.alpn_protocols = vec![b"h2".into()];
        Ok(Some(Arc::new(config).into()))
    }
}

#[expect(deprecated, reason = "tonic calls with ring, and it builds with only a C compiler")]
pub fn crypto() -> Arc<tokio_rustls::rustls::crypto::CryptoProvider> {
    Arc::new(ring::default_provider())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(&read_small_file(path)?).collect();
    found
        .ok()
        .filter(|found| !found.is_empty())
        .with_context(|| format!("{} holds no PEM certificate", path.display()))
}

fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    let key = PrivateKeyDer::from_pem_slice(&read_small_file(path)?).ok();
    key.with_context(|| format!("{} holds no unencrypted PEM private key", path.display()))
}
