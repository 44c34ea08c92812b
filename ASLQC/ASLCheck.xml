<?xml version="1.0" encoding="UTF-8"?>
<executable>
  <category>SpinScout.Batch</category>
  <title>ASL Check</title>
  <description>Flag ASL scans with artefacts, and report the reasons. A rerun keeps verdicts and finished scans.</description>
  <version>0.3.0</version>
  <license>MIT</license>
  <contributor>The SpinScout contributors</contributor>
  <parameters>
    <label>Input</label>
    <description>The job's input, as nodes or paths.</description>
    <string>
      <name>scans</name>
      <longflag>scans</longflag>
      <description>BIDS data sets, directories or NIfTI files, separated by |.</description>
      <label>Scans</label>
    </string>
    <image fileExtensions=".nii.gz">
      <name>cbf_volume</name>
      <longflag>cbf_volume</longflag>
      <description>In ml/100 g/min, instead of paths.</description>
      <label>CBF map</label>
      <channel>input</channel>
    </image>
  </parameters>
  <parameters>
    <label>Output</label>
    <description>The job's output, as nodes or paths.</description>
    <string>
      <name>output</name>
      <longflag>output</longflag>
      <description>For the maps, the table and the report.</description>
      <label>Result directory</label>
    </string>
    <table fileExtensions=".tsv">
      <name>table</name>
      <longflag>table</longflag>
      <description>One row per scan.</description>
      <label>Table</label>
      <channel>output</channel>
    </table>
  </parameters>
  <parameters>
    <label>Detection</label>
    <description>Detection settings.</description>
    <string-enumeration>
      <name>network</name>
      <longflag>network</longflag>
      <description>Add the VAE-GAN to the metrics, if there are enough scans.</description>
      <label>Network</label>
      <default>true</default>
      <element>true</element>
      <element>false</element>
    </string-enumeration>
    <string>
      <name>epochs</name>
      <longflag>epochs</longflag>
      <description>Training epochs of the VAE-GAN, instead of its default.</description>
      <label>Epochs</label>
    </string>
    <file>
      <name>model</name>
      <longflag>model</longflag>
      <description>Reference from `spinscout asl-train`. Default: the cohort.</description>
      <label>Model</label>
      <channel>input</channel>
    </file>
  </parameters>
  <parameters advanced="true">
    <label>Computing</label>
    <description>Computing settings.</description>
    <string-enumeration>
      <name>device</name>
      <longflag>device</longflag>
      <description>Compute device; auto selects CUDA if it is usable.</description>
      <label>Device</label>
      <default>auto</default>
      <element>auto</element>
      <element>cpu</element>
      <element>cuda</element>
      <element>mps</element>
    </string-enumeration>
    <string>
      <name>seed</name>
      <longflag>seed</longflag>
      <description>Random seed; results are reproducible on the same machine.</description>
      <label>Seed</label>
      <default>0</default>
    </string>
    <string>
      <name>jobs</name>
      <longflag>jobs</longflag>
      <description>Number of worker processes. Default: one per core.</description>
      <label>Jobs</label>
    </string>
    <string>
      <name>scheduler</name>
      <longflag>scheduler</longflag>
      <description>Dask scheduler to run on, instead of --jobs.</description>
      <label>Scheduler</label>
    </string>
  </parameters>
  <parameters advanced="true">
    <label>Reading</label>
    <description>Reading settings.</description>
    <file>
      <name>context</name>
      <longflag>context</longflag>
      <description>aslcontext table for the scans that have none.</description>
      <label>Context</label>
      <channel>input</channel>
    </file>
  </parameters>
</executable>
