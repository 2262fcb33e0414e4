//! Finds the endpoint, region, credentials and authorities, and builds the client.

use std::path::PathBuf;

use aws_config::meta::region::ProvideRegion;
use aws_config::profile::ProfileFileRegionProvider;
use aws_sdk_s3::Client;
use aws_sdk_s3::config::retry::RetryConfig;
use aws_sdk_s3::config::timeout::TimeoutConfig;
use aws_sdk_s3::config::{
    BehaviorVersion, Builder, Credentials, Region, RequestChecksumCalculation, ResponseChecksumValidation,
    SharedHttpClient, StalledStreamProtectionConfig,
};
use aws_smithy_http_client::Connector;
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use aws_smithy_http_client::tls::{Provider, TlsContext, TrustStore};

use crate::Options;
use crate::remote::{Failure, Reply, checked_endpoint, read_authorities};

/// What compatible services expect when they have no regions.
const FALLBACK_REGION: Region = Region::from_static("us-east-1");
const CREDENTIAL_VARIABLES: [&str; 3] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];

pub(super) struct Connection {
    endpoint: Option<String>,
    region: Option<Region>,
    path_style: Option<bool>,
    http: SharedHttpClient,
    /// From the variables, which come first in the SDK's chain too, but are not trimmed there.
    credentials: Option<Credentials>,
    /// False with an explicit environment, which replaces the SDK's whole search for settings.
    searches: bool,
}

impl Connection {
    pub(super) fn new(options: &Options) -> Result<Self, String> {
        let variables = options.variables();
        let first_of = |names: [&str; 2]| names.into_iter().find_map(|name| variables.get(name));
        let endpoint = options.endpoint.as_deref().or(first_of(["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"]));
        let endpoint = endpoint.map(checked_endpoint).transpose()?;
        let region = options.s3_region.as_deref().or(first_of(["AWS_REGION", "AWS_DEFAULT_REGION"]));
        let ca_file = options.ca_file.clone().or(variables.get("AWS_CA_BUNDLE").map(PathBuf::from));
        let authorities = ca_file.as_deref().map(read_authorities).transpose()?;
        let searches = options.environment.is_none();
        let names_a_proxy = variables.0.keys().any(|name| name.to_uppercase().ends_with("_PROXY"));
        variables.require_single_lines(|name| CREDENTIAL_VARIABLES.contains(&name))?;
        let credentials = match CREDENTIAL_VARIABLES.map(|name| variables.get(name)) {
            [Some(id), Some(secret), token] => {
                Some(Credentials::new(id, secret, token.map(str::to_owned), None, "environment"))
            }
            _ if searches => None,
            _ => return Err("the given environment has no static credentials".to_owned()),
        };
        Ok(Self {
            endpoint,
            region: region.map(|region| Region::new(region.to_owned())),
            path_style: options.s3_path_style,
            http: http_client(authorities, searches || names_a_proxy)?,
            credentials,
            searches,
        })
    }

    pub(super) async fn client(&self) -> Reply<Client> {
        let (mut builder, endpoint, region) = match self.searches {
            true => self.search_standard_sources().await,
            false => {
                (Builder::new().behavior_version(behavior()), self.endpoint.clone(), self.region.clone())
            }
        };
        if let Some(credentials) = &self.credentials {
            builder = builder.credentials_provider(credentials.clone());
        }
        let region = region.or(endpoint.as_ref().map(|_| FALLBACK_REGION)).ok_or_else(|| {
            Failure::permanent(
                "no region is set; set AWS_REGION, or AWS_ENDPOINT_URL if the service is not AWS",
            )
        })?;
        let path_style = self.path_style.unwrap_or(endpoint.is_some());
        if let Some(endpoint) = endpoint {
            builder = builder.endpoint_url(endpoint);
        }
        let config = builder
            .region(region)
            .force_path_style(path_style)
            .http_client(self.http.clone())
            // Content-MD5 is sent instead, which every compatible service takes and Object Lock accepts.
            .request_checksum_calculation(RequestChecksumCalculation::WhenRequired)
            .response_checksum_validation(ResponseChecksumValidation::WhenRequired)
            // `remote` does these, and has to know of every repeated request.
            .retry_config(RetryConfig::disabled())
            .timeout_config(TimeoutConfig::disabled())
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled());
        Ok(Client::from_conf(config.build()))
    }

    async fn search_standard_sources(&self) -> (Builder, Option<String>, Option<Region>) {
        let mut region = self.region.clone();
        if region.is_none() {
            region = ProfileFileRegionProvider::new().region().await;
        }
        // With no region the SDK asks the instance metadata service, which says nothing of a custom endpoint.
        let region = region.or(self.endpoint.as_ref().map(|_| FALLBACK_REGION));
        let mut loader = aws_config::defaults(behavior()).http_client(self.http.clone());
        if let Some(region) = region {
            loader = loader.region(region);
        }
        let shared = loader.load().await;
        let endpoint = self.endpoint.clone().or(shared.endpoint_url().map(str::to_owned));
        (Builder::from(&shared), endpoint, shared.region().cloned())
    }
}

/// Dated, so that an update of the SDK changes no default.
fn behavior() -> BehaviorVersion {
    BehaviorVersion::v2026_12_14()
}

fn http_client(authorities: Option<Vec<u8>>, use_proxy_variables: bool) -> Result<SharedHttpClient, String> {
    let mut trust = TrustStore::default();
    if let Some(pem) = authorities {
        trust.add_pem_certificate(pem);
    }
    let tls = TlsContext::builder().with_trust_store(trust).build().map_err(|error| error.to_string())?;
    Ok(aws_smithy_http_client::Builder::new().build_with_connector_fn(move |settings, components| {
        let mut builder = Connector::builder();
        builder.set_connector_settings(settings.cloned());
        builder.set_sleep_impl(components.and_then(|components| components.sleep_impl()));
        builder.set_proxy_config(use_proxy_variables.then(ProxyConfig::from_env));
        builder.tls_provider(Provider::Rustls(CryptoMode::AwsLc)).tls_context(tls.clone()).build()
    }))
}
