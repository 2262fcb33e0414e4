//! Google Cloud Storage, configured from `GOOGLE_` variables.

use object_store::gcp::{GoogleCloudStorage, GoogleCloudStorageBuilder};

use super::google_listing::CheckingConnector;
use super::{Cloud, client_options, no_retries, require_static_credentials, settings};
use crate::Options;
use crate::remote::{checked_endpoint, describe};

const KEY_FILE_VARIABLES: [&str; 3] =
    ["GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_SERVICE_ACCOUNT", "GOOGLE_SERVICE_ACCOUNT_PATH"];

pub(crate) fn open(bucket: &str, options: &Options) -> Result<Cloud<GoogleCloudStorage>, String> {
    let variables = options.variables();
    let credentials =
        [&KEY_FILE_VARIABLES[..], &["GOOGLE_BEARER_TOKEN", "GOOGLE_SERVICE_ACCOUNT_KEY"]].concat();
    require_static_credentials(options, &variables, &credentials)?;
    variables.require_single_lines(|name| name == "GOOGLE_BEARER_TOKEN")?;
    // The crate would print a misplaced key as the name of a file that it cannot open.
    for name in KEY_FILE_VARIABLES {
        if let Some(Err(error)) = variables.get(name).map(std::fs::metadata) {
            return Err(format!(
                "{name} must name a file: {error}; the key itself goes in GOOGLE_SERVICE_ACCOUNT_KEY"
            ));
        }
    }
    let endpoint = options.endpoint.as_deref().or(variables.get("GOOGLE_BASE_URL"));
    let endpoint = endpoint.map(checked_endpoint).transpose()?;
    let mut builder = GoogleCloudStorageBuilder::new()
        .with_client_options(client_options(options, endpoint.as_deref())?)
        .with_http_connector(CheckingConnector)
        .with_retry(no_retries());
    for (key, value) in settings(&variables, "GOOGLE_") {
        builder = builder.with_config(key, value);
    }
    if let Some(endpoint) = &endpoint {
        builder = builder.with_base_url(endpoint);
    }
    match builder.with_bucket_name(bucket).build().map_err(|error| describe(&error)) {
        Ok(store) => Ok(Cloud { store, blobs: None }),
        // The JSON parser's message quotes what it did not expect.
        Err(reason) if reason.contains("Unable to decode") => {
            Err("the credentials are not the JSON of a service account's key or of a user's login".to_owned())
        }
        Err(reason) => Err(reason),
    }
}
