//! Google Cloud Storage, configured from `GOOGLE_` variables.

use object_store::gcp::{GoogleCloudStorage, GoogleCloudStorageBuilder};

use super::{Cloud, client_options, no_retries, require_static_credentials, settings};
use crate::Options;
use crate::remote::{checked_endpoint, describe};

const KEY_FILE_VARIABLES: [&str; 3] =
    ["GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_SERVICE_ACCOUNT", "GOOGLE_SERVICE_ACCOUNT_PATH"];

pub(crate) fn open(bucket: &str, options: &Options) -> Result<Cloud<GoogleCloudStorage>, String> {
    let variables = options.variables();
    require_static_credentials(options, &variables, &["GOOGLE_BEARER_TOKEN", "GOOGLE_SERVICE_ACCOUNT_KEY"])?;
    // The crate would print the key as the name of a file that it cannot open.
    for name in KEY_FILE_VARIABLES {
        if variables.get(name).is_some_and(|value| value.trim_start().starts_with('{')) {
            return Err(format!(
                "{name} must name a file; the key itself goes in GOOGLE_SERVICE_ACCOUNT_KEY"
            ));
        }
    }
    let endpoint = options.endpoint.as_deref().or(variables.get("GOOGLE_BASE_URL"));
    let endpoint = endpoint.map(checked_endpoint).transpose()?;
    let mut builder = GoogleCloudStorageBuilder::new()
        .with_client_options(client_options(options, endpoint.as_deref())?)
        .with_retry(no_retries());
    for (key, value) in settings(&variables, "GOOGLE_") {
        builder = builder.with_config(key, value);
    }
    if let Some(endpoint) = &endpoint {
        builder = builder.with_base_url(endpoint);
    }
    builder.with_bucket_name(bucket).build().map(Cloud).map_err(|error| describe(&error))
}
