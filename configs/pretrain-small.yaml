# The 28M model from scratch, in two stages. By name, no source is test data of fev-bench, GIFT-Eval or
# Chronos Benchmark II. Run `chronoforge data prepare pretrain-small` once, where the hub can be reached:
# it downloads about 37 GB, and prepares about as much.
model:
  size: small
  patch_size: 24
data:
  context: 8192
  horizon: 1024
  min_horizon: 8
  first_stage: {share: 0.8, context: 2048, horizon: 256}
  kinds: {univariate: 0.35, cross_learning: 0.15, multivariate: 0.15, covariate: 0.35}
  sources:
    - {synthetic: mixed, weight: 52, first_weight: 48}
    - {synthetic: mixed, decoys: true, weight: 6}
    - {hub: autogluon/chronos_datasets, name: mexico_city_bikes, weight: 2, mixup: 0.2}
    - {hub: autogluon/chronos_datasets, name: monash_pedestrian_counts, weight: 1.5, mixup: 0.2}
    - {hub: autogluon/chronos_datasets, name: taxi_30min, weight: 2, mixup: 0.2, group_by: subset}
    - {hub: autogluon/chronos_datasets, name: taxi_1h, weight: 1.5, mixup: 0.2, group_by: subset}
    - {hub: autogluon/chronos_datasets, name: uber_tlc_hourly, weight: 1, mixup: 0.2}
    - {hub: autogluon/chronos_datasets, name: uber_tlc_daily, weight: 0.5, mixup: 0.2}
    - {hub: autogluon/chronos_datasets, name: ushcn_daily, weight: 2, mixup: 0.2, group_by: state}
    - {hub: autogluon/chronos_datasets, name: wiki_daily_100k, weight: 6, mixup: 0.2}
    - {hub: autogluon/chronos_datasets, name: wind_farms_hourly, weight: 1.5, mixup: 0.2}
    - {hub: autogluon/chronos_datasets, name: wind_farms_daily, weight: 0.5, mixup: 0.2}
    - {hub: autogluon/chronos_datasets, name: monash_london_smart_meters, weight: 3, mixup: 0.2}
    - {hub: Salesforce/GiftEvalPretrain, name: alibaba_cluster_trace_2018, weight: 2.5, mixup: 0.2}
    - {hub: Salesforce/GiftEvalPretrain, name: azure_vm_traces_2017, weight: 2.5, mixup: 0.2}
    - {hub: Salesforce/GiftEvalPretrain, name: borg_cluster_data_2011, weight: 2.5, mixup: 0.2}
    - {hub: Salesforce/GiftEvalPretrain, name: largest_2017, weight: 3, mixup: 0.2}
    - {hub: Salesforce/GiftEvalPretrain, name: Q-TRAFFIC, weight: 2, mixup: 0.2}
    - {hub: Salesforce/GiftEvalPretrain, name: beijing_air_quality, weight: 1, mixup: 0.2}
    - {hub: Salesforce/GiftEvalPretrain, name: china_air_quality, weight: 1, mixup: 0.2}
    - {hub: Salesforce/GiftEvalPretrain, name: residential_load_power, weight: 1, mixup: 0.2}
    - {synthetic: drills, weight: 2, first_weight: 4}
    - {synthetic: drills, periods: [3, 400], weight: 3, first_weight: 5}
train:
  steps: 200000
  batch_tokens: 32768
  lr: 0.001
  relative_loss: true
  warmup_steps: 1000
  decay_share: 0.6
  checkpoint_every: 2000
  validation_tokens: 32768
