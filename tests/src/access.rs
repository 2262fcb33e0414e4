//! How to reach etcd: endpoints, certificates and a login, in the form that each kind of client takes.

use std::path::PathBuf;

use crate::{Client, Identity};

#[derive(Clone, Copy, Debug)]
pub struct Login {
    pub user: &'static str,
    pub password: &'static str,
}

#[derive(Clone, Debug, Default)]
pub struct Access {
    pub endpoints: Vec<String>,
    pub ca: Option<PathBuf>,
    pub identity: Option<Identity>,
    pub login: Option<Login>,
}

impl Access {
    /// The same credentials at another endpoint, such as a [`crate::Proxy`].
    pub fn at(self, endpoint: impl Into<String>) -> Self {
        Self { endpoints: vec![endpoint.into()], ..self }
    }

    pub fn with_identity(self, identity: Identity) -> Self {
        Self { identity: Some(identity), ..self }
    }

    pub fn with_login(self, login: Login) -> Self {
        Self { login: Some(login), ..self }
    }

    pub fn without_login(self) -> Self {
        Self { login: None, ..self }
    }

    pub fn client(&self) -> Client {
        Client::new(self.clone())
    }

    /// Connection flags, for the product and for etcdctl alike.
    pub fn flags(&self) -> Vec<String> {
        self.settings().into_iter().map(|(name, value)| format!("--{name}={value}")).collect()
    }

    /// The same as `ETCDCTL_*` variables.
    pub fn variables(&self) -> Vec<(String, String)> {
        let variable = |(name, value): (&str, _)| (format!("ETCDCTL_{}", name.to_uppercase()), value);
        self.settings().into_iter().map(variable).collect()
    }

    fn settings(&self) -> Vec<(&'static str, String)> {
        let mut settings = vec![("endpoints", self.endpoints.join(","))];
        settings.extend(self.ca.as_ref().map(|ca| ("cacert", ca.display().to_string())));
        if let Some(Identity { cert, key }) = &self.identity {
            settings.extend([("cert", cert.display().to_string()), ("key", key.display().to_string())]);
        }
        settings.extend(self.login.map(|Login { user, password }| ("user", format!("{user}:{password}"))));
        settings
    }
}
